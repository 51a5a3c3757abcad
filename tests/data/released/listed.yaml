version: 1
rules:
  - {from: variables.0.kernel, to: fc.weight, axes: in out -> out in}
  - {from: variables.1.bias, to: fc.bias}
ignore: ["variables.*", "_all_variables.*"]
