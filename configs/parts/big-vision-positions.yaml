# The positions of big_vision's ViT with a class token. The number of rows shows which rule holds.
version: 1
rules:
  # It adds the positions before it attaches the class token, which therefore gets a row of zeros.
  - optional: positions
    from: "[Transformer.]pos_embedding"
    to: vit.embeddings.position_embeddings
    axes: 1 n d -> 1 n d
    join: {n: {token: 1, patches: side * side}}
    part: patches
    fill: {token: 0}
  # Older files have that row already.
  - optional: positions
    from: "[Transformer.]pos_embedding"
    to: vit.embeddings.position_embeddings
    axes: 1 rows d -> 1 rows d
    implies: {rows: side * side + 1}
constants:
  - to: vit.embeddings.position_embeddings
    instead_of: positions
    sincos2d: [1, (image_size // p) * (image_size // p) + 1, d]
    assume: posemb=sincos2d, since no pos_embedding is stored
refuse:
  the positions of vision_transformer's ViT, which takes --mapping vit: [Transformer.posembed_input]
