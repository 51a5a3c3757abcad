"""What `convert inspect` and `convert mapping draft` show. Neither reads array data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from converters import sources
from converters.core import dtypes
from converters.core.meshes import mesh_axes
from converters.planning.options import Options, PathLike
from converters.sources import Array, Checkpoint, Found, Step
from converters.sources.base import SeveralItems
from converters.storage import locate
from converters.support.reporting import Reporter
from converters.support.text import counted, fold, natural_order, printable, size_text, some, table


@dataclass(frozen=True)
class Inspection:
    found: Found
    step: Step
    # More than one if several items could be the weights.
    checkpoints: Sequence[Checkpoint]
    notices: Sequence[str]

    def as_dict(self) -> dict[str, Any]:
        checkpoint, *others = self.checkpoints
        if others:
            raise SeveralItems.of(self.found.location, [str(each.item) for each in self.checkpoints])
        arrays = sorted(checkpoint.arrays.values(), key=lambda array: natural_order(array.name))
        return {
            "command": self.found.source.command,
            "steps": [step.name for step in self.found.run.steps if not step.fault()],
            "unusable_steps": {step.name: step.fault() for step in self.found.run.steps if step.fault()},
            "step": self.step.name,
            "items": list(checkpoint.items),
            "item": checkpoint.item,
            "bytes": sum(array.nbytes for array in arrays if not array.damage),
            "arrays": {array.name: _record(array) for array in arrays if not array.damage},
            "damaged": {array.name: array.damage for array in arrays if array.damage},
        }

    def __str__(self) -> str:
        return printable("\n".join(self._lines()))

    def _lines(self) -> Iterator[str]:
        by_fault: dict[str | None, list[str]] = {}
        for step in self.found.run.steps:
            by_fault.setdefault(step.fault(), []).append(step.name)
        yield f"Steps: {some(by_fault.pop(None))}"
        yield from (f"{counted(len(names), 'step')} {fault}: {some(names, 4)}" for fault, names in by_fault.items())
        if items := self.checkpoints[0].items:
            yield f"Items: {', '.join(items)}"
        for checkpoint in self.checkpoints:
            arrays = sorted(checkpoint.arrays.values(), key=lambda array: natural_order(array.name))
            item = f", item {checkpoint.item}" if checkpoint.item else ""
            size = size_text(sum(array.nbytes for array in arrays if not array.damage))
            yield f"\nStep {self.step.name}{item}: {counted(len(arrays), 'array')}, {size}"
            yield from sorted({_devices(array) for array in arrays} - {""})
            groups = fold(arrays, lambda array: array.name, lambda a: (a.shape, a.dtype, _spec(a), not a.damage))
            yield from table(_row(label, group) for label, group in groups)


def _record(array: Array) -> dict[str, Any]:
    return {
        "shape": list(array.shape),
        "dtype": dtypes.name(array.dtype),
        "bytes": array.nbytes,
        "sharding": array.sharding,
    }


def _devices(array: Array) -> str:
    sharding = array.sharding or {}
    if "mesh" in sharding:
        return "Mesh: " + ", ".join(f"{axis}={size}" for axis, size in sharding["mesh"].items())
    return f"Device: {sharding['device']}" if "device" in sharding else ""


def _spec(array: Array) -> str:
    entries = ["+".join(axes) for axes in mesh_axes(array.sharding).values()]
    return f"({', '.join(entry or '-' for entry in entries)})" if any(entries) else ""


def _row(label: str, group: Sequence[Array]) -> list[str]:
    first = group[0]
    if first.damage:
        return [label, "damaged", "", "", first.damage]
    size = size_text(sum(array.nbytes for array in group))
    return [label, str(list(first.shape)), dtypes.name(first.dtype), size, _spec(first)]


def inspect(src: PathLike, **keywords: Any) -> Inspection:
    options = Options.parse(keywords, "inspect")
    found = sources.find(locate(src))
    chosen, notices = found.step(options.step)
    try:
        checkpoints = [chosen.open(options.item, False)]
    except SeveralItems as error:
        checkpoints = [chosen.open(name, False) for name in error.items]
    notices = [*notices, *checkpoints[0].notices]
    for notice in notices:
        Reporter(options.quiet).notice(notice)
    return Inspection(found, chosen, checkpoints, notices)
