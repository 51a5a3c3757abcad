"""configs/conventions/layers.yaml as typed data: how training libraries name and arrange the arrays of a layer."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from converters.support import bundled
from converters.support.globs import Globs

CELL_TENSORS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


@dataclass(frozen=True, eq=False)
class Cell:
    """One library's recurrent cell."""

    name: str
    kind: str
    # For each of PyTorch's tensors, the one array that gives it, or an array or None for each gate.
    arrays: Mapping[str, str | tuple[str | None, ...]]
    stored_gates: tuple[str, ...]
    torch_gates: tuple[str, ...]
    outputs_first: bool
    # What the library adds to a gate's bias at each call.
    unstored_bias: Mapping[str, float]
    # Text that the cell's own name must hold, where its arrays could also be plain layers.
    called: str
    # Why PyTorch's module cannot compute this cell.
    refusal: str | None

    def leaves(self, *tensors: str) -> list[str]:
        """The arrays that give some of PyTorch's tensors."""
        given = [self.arrays[tensor] for tensor in tensors if tensor in self.arrays]
        leaves = [leaf for entry in given for leaf in ([entry] if isinstance(entry, str) else entry)]
        return list(dict.fromkeys(filter(None, leaves)))


@dataclass(frozen=True)
class TransposedForm:
    """How a library stores the kernel of a transposed convolution."""

    inputs_first: bool
    is_flipped: bool


@dataclass(frozen=True)
class Conventions:
    # From the end of an array's name to kernel, table, scale, bias, mean or var.
    roles: Mapping[str, str]
    inputs_first: frozenset[str]
    outputs_first: frozenset[str]
    # From a kernel's name to that of the layer that it makes up inside its own.
    sublayers: Mapping[str, str]
    bookkeeping: frozenset[str]
    counters: frozenset[str]
    transposed_convolutions: Mapping[str, TransposedForm]
    cells: tuple[Cell, ...]
    # From a word to the one that stands for all its synonyms.
    synonyms: Mapping[str, str]
    telling: frozenset[str]
    filler: frozenset[str]
    ordinals: Mapping[str, int]
    fused: Mapping[str, tuple[str, ...]]
    fused_by_count: Mapping[int, tuple[str, ...]]
    head_counts: tuple[str, ...]
    explanations: Mapping[str, Globs]


@cache
def conventions() -> Conventions:
    data = bundled.conventions("layers")
    return Conventions(
        roles=_inverted(data["roles"]),
        inputs_first=frozenset(data["inputs_first"]),
        outputs_first=frozenset(data["outputs_first"]),
        sublayers=_inverted(data["sublayers"]),
        bookkeeping=frozenset(data["bookkeeping"]),
        counters=frozenset(data["counters"]),
        transposed_convolutions={name: _form(form) for name, form in data["transposed_convolutions"].items()},
        cells=tuple(_cell(cell, data["gates"]) for cell in data["cells"]),
        synonyms=_inverted(data["synonyms"]),
        telling=frozenset(data["telling"]),
        filler=frozenset(data["filler"]),
        ordinals=data["ordinals"],
        fused={word: tuple(parts) for word, parts in data["fused"].items()},
        fused_by_count={count: tuple(parts) for count, parts in data["fused_by_count"].items()},
        head_counts=tuple(data["head_counts"]),
        explanations={text: Globs(globs) for text, globs in data["explanations"].items()},
    )


def _inverted(lists: Mapping[str, Any]) -> dict[str, str]:
    return {member: key for key, members in lists.items() for member in members}


def _form(form: Mapping[str, Any]) -> TransposedForm:
    return TransposedForm(form["order"] == "in out", form["flipped"])


def _cell(cell: Mapping[str, Any], torch_gates: Mapping[str, Any]) -> Cell:
    given = {tensor: cell[tensor] for tensor in CELL_TENSORS if tensor in cell}
    return Cell(
        name=cell["name"],
        kind=cell["kind"],
        arrays={tensor: entry if isinstance(entry, str) else tuple(entry) for tensor, entry in given.items()},
        stored_gates=tuple(cell.get("gates", torch_gates[cell["kind"]]).split()),
        torch_gates=tuple(torch_gates[cell["kind"]].split()),
        outputs_first=cell.get("outputs_first", False),
        unstored_bias=cell.get("unstored_bias", {}),
        called=cell.get("called", ""),
        refusal=cell.get("refuse"),
    )
