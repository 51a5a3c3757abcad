"""Decides which of a checkpoint's arrays are the model's own: not wrappers, training state or ignored arrays."""
