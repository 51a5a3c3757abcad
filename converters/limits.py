"""Bounds on untrusted input, far above real use. docs/formats.md lists them for users."""

METADATA_BYTES = 256_000_000
SETTINGS_BYTES = 4_000_000
NESTING = 64
ARRAYS = 2_000_000
RANK = 32
ARRAY_BYTES = 2**44
CHUNKS_PER_ARRAY = 1_000_000
NAME_LENGTH = 16_384
YAML_VALUES = 1_000_000
YAML_ALIASES = 1_000
