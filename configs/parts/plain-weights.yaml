# What no transformers class here has a place for. These stop an export, with the explanation.
version: 1
floats_only: true
refuse:
  a vision tower, which a text model has no place for: ["*vision_encoder*", "*SigLiP*", "*embedder.mm_*"]
  LoRA factors, without which this is the base model, but no whole pairs that --lora knows: ["*lora*", "*LoRA*"]
  quantization data of a kind that cannot be applied; save the model unquantized: ["*aqt*", "*Aqt*", "*qvalue*", "*qarray*", "*quant*", "*zero_point*", "*_scale", "*.w.scale", "*kernel.scale*"]
