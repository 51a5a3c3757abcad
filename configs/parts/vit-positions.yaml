# The positions of vision_transformer's ViT, whose first row is the class token's.
version: 1
rules:
  - from: Transformer.posembed_input.pos_embedding
    to: vit.embeddings.position_embeddings
    axes: 1 rows d -> 1 rows d
    implies: {rows: side * side + 1}
optional:
  positions:
    absent: {posemb: learn}
