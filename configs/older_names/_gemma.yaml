version: 1
extends: parts/gemma
