version: 1
extends: tensorflow
rules:
  - {from: variables.0.kernel, to: first.weight, axes: in out -> out in}
ignore: ["_all_variables.*"]
