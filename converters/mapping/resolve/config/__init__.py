"""Makes config.json from what the user gave, the shapes and the mapping, and takes none of it on trust.

`given` comes before the sizes are bound, `complete` after that, and `add_dtype` once the tensors are known.
"""

from converters.mapping.resolve.config.completion import DTYPE_KEYS, add_dtype, complete, written
from converters.mapping.resolve.config.purpose import Purpose
from converters.mapping.resolve.config.run import RunConfig
from converters.mapping.resolve.config.settings import Settings
from converters.mapping.resolve.config.spelling import given, is_multimodal
from converters.mapping.resolve.config.tokenizer import Tokenizer

__all__ = [
    "DTYPE_KEYS",
    "Purpose",
    "RunConfig",
    "Settings",
    "Tokenizer",
    "add_dtype",
    "complete",
    "given",
    "is_multimodal",
    "written",
]
