"""Plumbing that knows nothing of checkpoints: text, limits, plugin loading and reporting."""
