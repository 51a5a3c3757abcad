"""The mapping language: YAML in, a typed Spec out."""
