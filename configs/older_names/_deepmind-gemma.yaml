version: 1
extends: parts/deepmind-gemma
