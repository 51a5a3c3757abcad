"""Applies a mapping: a Spec and arrays in, tensors and a config out."""
