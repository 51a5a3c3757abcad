"""Arrays that are computed from stored ones: averaged over steps, dequantized, or merged with LoRA factors."""
