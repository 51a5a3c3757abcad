"""The layout of a GGUF file, as llama.cpp loads it."""
