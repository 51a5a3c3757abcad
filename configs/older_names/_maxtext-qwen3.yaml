version: 1
extends: [parts/maxtext, parts/maxtext-qwen3]
