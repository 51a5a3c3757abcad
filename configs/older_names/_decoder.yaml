version: 1
extends: [parts/plain-weights, parts/decoder]
