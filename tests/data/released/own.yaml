version: 1
sizes: {d: hidden_size, half: null}
rules:
  - {from: embed_tokens.embedding, to: "{part}.weight", axes: v d -> v d, parts: {v: {low: half, high: half}}}
ignore: ["layers.*", "norm.*", "lm_head.*"]
config:
  defaults: {note: first}
