"""Converts Orbax, Flax, T5X and TensorFlow checkpoints for PyTorch, exactly and in bounded memory."""

from importlib import import_module
from typing import TYPE_CHECKING

from converters.errors import ConversionError, MappingError, OutputError, SourceError, UsageError, VerificationError
from converters.support import forks as _forks
from converters.support.version import VERSION as __version__

if TYPE_CHECKING:
    from converters.commands.batch import convert_steps
    from converters.commands.convert import convert
    from converters.commands.draft import draft
    from converters.commands.hf2orbax import hf2orbax
    from converters.commands.inspect import inspect
    from converters.commands.load_into import load_into
    from converters.commands.mappings import list_mappings, show_mapping
    from converters.commands.open_checkpoint import open_checkpoint
    from converters.commands.plan import plan
    from converters.commands.push import push
    from converters.commands.verify import verify

_forks.watch()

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
    "draft",
    "hf2orbax",
    "inspect",
    "list_mappings",
    "load_into",
    "open_checkpoint",
    "plan",
    "push",
    "show_mapping",
    "verify",
]

# Each call's module in commands/. It is imported on first use, so that `convert --help` does not wait for NumPy.
_HOMES = {
    "convert": "convert",
    "convert_steps": "batch",
    "draft": "draft",
    "hf2orbax": "hf2orbax",
    "inspect": "inspect",
    "list_mappings": "mappings",
    "load_into": "load_into",
    "open_checkpoint": "open_checkpoint",
    "plan": "plan",
    "push": "push",
    "show_mapping": "mappings",
    "verify": "verify",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'converters' has no attribute {name!r}")
        return getattr(import_module(f"converters.commands.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
