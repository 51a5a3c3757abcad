version: 1
extends: parts/llama
