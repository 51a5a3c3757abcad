"""One tree of arrays, as `inspect` describes and prints it."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from converters.core import dtypes
from converters.core.boxes import Shape
from converters.core.meshes import mesh_axes
from converters.support.text import counted, fold, size_text, some, table


@dataclass(frozen=True, slots=True)
class ArrayInfo:
    name: str
    shape: Shape
    dtype: dtypes.DType
    sharding: Mapping[str, Any] | None
    # Optimizer state, a step counter or a random key, which an export leaves out.
    is_training_state: bool

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class Tree:
    item: str | None
    # By stored name. An array is absent only if its damage hides even its shape.
    arrays: Mapping[str, ArrayInfo] = field(repr=False)
    # From stored name to what is wrong.
    damaged: Mapping[str, str] = field(repr=False)
    # The installed mappings that account for every weight, apart from LoRA factors.
    mappings: tuple[str, ...]
    notices: tuple[str, ...]
    has_lora_factors: bool = False

    @property
    def nbytes(self) -> int:
        return _total_bytes(self.arrays.values())

    def lines(self, step: str, lists_training_state: bool) -> Iterator[str]:
        arrays = list(self.arrays.values())
        item = f", item {self.item}" if self.item else ""
        count = len(self.arrays.keys() | self.damaged.keys())
        yield f"Step {step}{item}: {counted(count, 'array')}, {size_text(self.nbytes)}"
        yield from sorted({_devices(array.sharding) for array in arrays if array.sharding})

        state = [array for array in arrays if array.is_training_state]
        if lists_training_state or not state:
            yield from _array_table(arrays)
        else:
            yield from _array_table([array for array in arrays if not array.is_training_state])
            yield _state_in_one_line(state)

        if self.damaged:
            yield f"\nDamaged: {counted(len(self.damaged), 'array')}"
            groups = fold(self.damaged, str, self.damaged.get)
            yield from table([label, self.damaged[names[0]]] for label, names in groups)
        if self.has_lora_factors:
            yield "\nIt has LoRA factors. Export it with --lora merge or --lora adapter."
        if self.mappings:
            yield f"\nMappings that fit: {', '.join(self.mappings)}"
        elif not self.has_lora_factors:
            yield "\nNo model family fits. `convert mapping draft SRC` starts a mapping of your own."


def _total_bytes(arrays: Iterable[ArrayInfo]) -> int:
    return sum(array.nbytes for array in arrays)


def _state_in_one_line(state: Sequence[ArrayInfo]) -> str:
    # TensorFlow's names have slashes where the others have dots.
    first_keys = dict.fromkeys(array.name.replace("/", ".").partition(".")[0] for array in state)
    return (
        f"Training state: {counted(len(state), 'array')}, {size_text(_total_bytes(state))}, "
        f"in {some(list(first_keys), 4)} (--training-state lists it)"
    )


def _array_table(arrays: Sequence[ArrayInfo]) -> list[str]:
    """One row for each group of arrays that differ only in the numbers in their names."""
    groups = fold(arrays, lambda array: array.name, lambda array: (array.shape, array.dtype, _partition(array)))
    return table(_row(label, group) for label, group in groups)


def _row(label: str, group: Sequence[ArrayInfo]) -> list[str]:
    first = group[0]
    return [label, str(list(first.shape)), dtypes.name(first.dtype), size_text(_total_bytes(group)), _partition(first)]


def _devices(sharding: Mapping[str, Any]) -> str:
    if "mesh" in sharding:
        return "Mesh: " + ", ".join(f"{axis}={size}" for axis, size in sharding["mesh"].items())
    return f"Device: {sharding.get('device')}"


def _partition(array: ArrayInfo) -> str:
    """The mesh axes that split each dimension, such as (-, dp+tp). Empty for an array that is not split."""
    dimensions = ["+".join(axes) for axes in mesh_axes(array.sharding).values()]
    if not any(dimensions):
        return ""
    return "(" + ", ".join(axes or "-" for axes in dimensions) + ")"
