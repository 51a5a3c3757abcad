"""LoRA: finds the two factors of each fine-tuned weight, and adds their product to it."""
