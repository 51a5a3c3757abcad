"""The kinds of export that different programs load."""

from enum import Enum, auto

from converters.commands.verify.logits import is_adapter
from converters.output.manifest import Manifest


class Kind(Enum):
    WHOLE = auto()
    SPLIT = auto()
    ADAPTER = auto()
    GGUF = auto()


def kind_of(export: Manifest) -> Kind:
    if export.is_gguf:
        return Kind.GGUF
    if is_adapter(export):
        return Kind.ADAPTER
    return Kind.SPLIT if export.ranks else Kind.WHOLE
