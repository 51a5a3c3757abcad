"""A model in, files out: whole, split by --tp, quantized, or as GGUF. It applies layouts/ as the options say."""
