"""A plan: everything about an export that metadata can show, as frozen, printable data."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from converters.core import dtypes
from converters.core.tensors import File, Tensor
from converters.support.text import counted, fold, fold_names, printable, size_text, some, table

_SIGNS = {"multiply": "*", "divide": "/", "add": "+"}


@dataclass(frozen=True)
class Plan:
    """What converters.plan returns. str() gives the text of --dry-run, and as_dict() its JSON."""

    step: str
    item: str | None
    mapping: str
    # The content of config.json; empty if none is written.
    config: Mapping[str, Any]
    files: tuple[File, ...] = field(repr=False)
    # The tensor-parallel size, or None for an unsplit model.
    tp: int | None
    # From each stored name to the reason.
    left_out: Mapping[str, str] = field(repr=False)
    notices: tuple[str, ...]

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for file in self.files for tensor in file.tensors]

    @property
    def source_arrays(self) -> list[str]:
        """The stored names of the arrays that are read, each once."""
        return list(dict.fromkeys(move.array for tensor in self.tensors for move in tensor.moves))

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors)

    @property
    def nbytes_per_rank(self) -> list[int]:
        sizes = Counter[int]()
        for file in self.files:
            sizes[file.rank or 0] += sum(tensor.nbytes for tensor in file.tensors)
        return list(sizes.values())

    def as_dict(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "item": self.item,
            "mapping": self.mapping,
            "config": dict(self.config),
            "tp": self.tp,
            "bytes": self.nbytes,
            "bytes_per_rank": self.nbytes_per_rank,
            "files": {file.name: {tensor.name: _record(tensor) for tensor in file.tensors} for file in self.files},
            "left_out": dict(self.left_out),
            "notices": list(self.notices),
        }

    def __str__(self) -> str:
        return printable("\n".join(self._lines()))

    def _lines(self) -> Iterator[str]:
        yield f"Step {self.step}{f', item {self.item}' if self.item else ''}, with the mapping {self.mapping}"
        shown = [tensor for file in self.files if not file.rank for tensor in file.tensors]
        yield "\nTensors of rank 0:" if self.tp else "\nTensors:"
        groups = fold(shown, lambda tensor: tensor.name, lambda tensor: (tensor.shape, tensor.dtype))
        yield from table([label, str(list(g[0].shape)), dtypes.name(g[0].dtype), _origin(g)] for label, g in groups)
        if self.left_out:
            yield "\nLeft out:"
            yield from table([label, self.left_out[g[0]]] for label, g in fold(self.left_out, str, self.left_out.get))
        names = some(fold_names(file.name for file in self.files))
        yield f"\nOutput: {counted(len(self.tensors), 'tensor')}, {size_text(self.nbytes)}, in {names}"
        if self.tp:
            largest = max(self.nbytes_per_rank)
            yield f"Per rank: {size_text(largest)} ({largest:,} bytes), on {counted(self.tp, 'rank')}"


def _record(tensor: Tensor) -> dict[str, Any]:
    sources = list(dict.fromkeys(move.array for move in tensor.moves))
    return {"shape": list(tensor.shape), "dtype": dtypes.name(tensor.dtype), "from": sources}


def _origin(tensors: list[Tensor]) -> str:
    moves = [move for tensor in tensors for move in tensor.moves]
    steps = dict.fromkeys(f" {_SIGNS[sign]} {operand:g}" for move in moves for sign, operand in move.arithmetic)
    return "<- " + (some(fold_names({move.array: None for move in moves}), 4) or "a constant") + "".join(steps)
