"""Applies --lora: merges factors into their weights or into a base, or makes an adapter of them."""
