version: 1
description: Any Hugging Face folder, with the tensors under their own names and config.json as it is.
generic: true
as_stored: true
rules:
  - {from: "**", to: "**"}
config:
  published: true
