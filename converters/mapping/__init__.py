"""Model families. A mapping, read from YAML, says which part of which array is which tensor, and the config."""
