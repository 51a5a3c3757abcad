version: 1
extends: parts/maxtext-mlp
