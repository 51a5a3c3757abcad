"""Applies a mapping backwards: tensors in, the arrays of a checkpoint out."""
