"""Converts Orbax, Flax, T5X and TensorFlow checkpoints for PyTorch, exactly and in bounded memory."""

from importlib import import_module
from typing import TYPE_CHECKING

from converters.errors import ConversionError, MappingError, OutputError, SourceError, UsageError, VerificationError
from converters.support.version import VERSION as __version__

if TYPE_CHECKING:
    from converters.commands.api import convert, open_checkpoint, plan
    from converters.commands.batch import convert_steps
    from converters.commands.verify import verify

__all__ = [
    "ConversionError",
    "MappingError",
    "OutputError",
    "SourceError",
    "UsageError",
    "VerificationError",
    "__version__",
    "convert",
    "convert_steps",
    "open_checkpoint",
    "plan",
    "verify",
]

# Imported on first use, so that `convert --help` does not wait for NumPy.
_HOMES = {"convert": "api", "open_checkpoint": "api", "plan": "api", "convert_steps": "batch", "verify": "verify"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'converters' has no attribute {name!r}")
        return getattr(import_module(f"converters.commands.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
