version: 1
description: >
  MaxText Gemma 3 with its vision tower: model_name is gemma3-*, and use_multimodal is true.
extends: [parts/transformers]
floats_only: true
sizes: {d: null, tower_width: null}
components:
  text:
    mapping: maxtext-gemma3
    to: language_model.
    config: text_config
    sizes: {d: d}
  tower:
    mapping:
      extends: parts/siglip-image
      text: {attention: MultiHeadDotProductAttention_0, second_norm: LayerNorm_1, mlp: MlpBlockViT_0}
      stacks:
        layer:
          places:
            - {from: "Transformer.encoderblock_{layer}.", reverse: true}
            - {from: Transformer.encoderblock., axis: 0}
    from: vision_encoder.Gemma3VisionEncoderLayer_0.
    to: vision_tower.
    config: vision_config
    sizes: {tower_width: d}
rules:
  - from: vision_encoder.VisionEmbedder_0.mm_input_projection.w
    to: multi_modal_projector.mm_input_projection_weight
    axes: tower_width d -> tower_width d
  - from: vision_encoder.VisionEmbedder_0.mm_soft_embedding_norm.scale
    to: multi_modal_projector.mm_soft_emb_norm.weight
    axes: tower_width -> tower_width
    adjust: {add: -1}
refuse:
  a projector other than Gemma 3's own: [vision_encoder.VisionEmbedder_0]
ties:
  language_model.lm_head.weight: {same_as: language_model.model.embed_tokens.weight, when: [tie_word_embeddings]}
layouts:
  dcp:
    tied: both
    # The names that transformers 5 has in memory.
    rename:
      language_model.model.: model.language_model.
      language_model.lm_head.: lm_head.
      vision_tower.vision_model.: model.vision_tower.
      multi_modal_projector.: model.multi_modal_projector.
reverse: {prefix: params.params., folder: 0/items}
config:
  fixed: {model_type: gemma3, architectures: [Gemma3ForConditionalGeneration]}
  computed: {tie_word_embeddings: text_config.tie_word_embeddings}
  # Constants of the training code. The image's token lies outside the vocabulary, which transformers accepts.
  defaults: {mm_tokens_per_image: 256, image_token_index: 262144, boi_token_index: 255999, eoi_token_index: 256000}
  aliases: {image_token_id: image_token_index, boi_token_id: boi_token_index, eoi_token_id: eoi_token_index}
  checks:
    - key: text_config.final_logit_softcapping
      if: text_config.final_logit_softcapping != null
      error: Gemma3ForConditionalGeneration does not cap its logits. Export the text model alone, which does
  only:
    mm_tokens_per_image: [256]
  keys_for: gemma3
  keys:
    architectures: {kind: list, one_of: [Gemma3ForConditionalGeneration]}
    text_config: object
    vision_config: object
    mm_tokens_per_image: integer
    image_token_index: count
    boi_token_index: count
    eoi_token_index: count
    initializer_range: fraction
