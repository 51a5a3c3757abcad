# For the text model of a family that can also see or hear.
version: 1
leave_out:
  a vision tower, which a text model has no place for: [vision_encoder, "SigLiPFromPatches_*", "embedder.mm_*"]
  an audio encoder, which a text model has no place for: [audio_encoder]
