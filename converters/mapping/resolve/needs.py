"""Spells out a mapping's `layouts` section for one model."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from converters.core.tensors import Join, Needs
from converters.mapping.language.axes import positions
from converters.mapping.language.document import Node
from converters.mapping.language.names import Template
from converters.mapping.language.spec import Spec, at
from converters.support import limits


def needs_of(
    spec: Spec, layout: str, names: Collection[str], sizes: Mapping[str, int], config: Mapping[str, Any]
) -> Needs:
    section = spec.section("layouts", layout)
    joins: list[Join] = []
    scalars: dict[str, float] = {}
    for target, entry in section.get("join", {}).items():
        if _applies(entry, config):
            with at(entry.where):
                joins += _joins(Template(target), entry, names, sizes)
    for target, value in section.get("scalars", {}).items():
        with at(section["scalars"].place_of(target)):
            template = Template(target)
            scalars |= {template.fill(indices): value for indices in _indices(template.fields, sizes)}
    repeat = frozenset(map(spec.label, section.get("repeat", ())))
    return Needs(tuple(joins), scalars, repeat, {spec.label(axis): to for axis, to in section.get("pad", {}).items()})


def tied_copies(spec: Spec, config: Mapping[str, Any]) -> dict[str, str]:
    """The tensors that a loader takes from others under this config, each with its original."""
    joins = spec.section("layouts", "dcp", "join").items()
    return {name: entry["from"][0] for name, entry in joins if _applies(entry, config) and entry.get("keep")}


def _applies(join: Node | None, config: Mapping[str, Any]) -> bool:
    return join is not None and all(config.get(key) is True for key in join.get("when", ()))


def _indices(axes: Sequence[str], sizes: Mapping[str, int]) -> Iterator[dict[str, int]]:
    if unknown := [axis for axis in axes if axis not in sizes]:
        raise ValueError(f"{unknown[0]!r} is not among the model's sizes")
    if math.prod(sizes[axis] for axis in axes) > limits.ARRAYS:
        raise ValueError(f"this gives more tensors than the limit of {limits.ARRAYS:,}")
    return positions(axes, sizes)


def _joins(target: Template, entry: Node, names: Collection[str], sizes: Mapping[str, int]) -> Iterator[Join]:
    parts = [Template(text) for text in entry["from"]]
    # An index that the parts have and the result lacks becomes its first dimension.
    stacked = list(dict.fromkeys(axis for part in parts for axis in part.fields if axis not in target.fields))
    if len(stacked) > 1 or any(template.wildcards for template in (target, *parts)):
        raise ValueError("a join stacks along one index at the most, and takes no wildcards")
    for outer in _indices(target.fields, sizes):
        rows = tuple(tuple(part.fill(outer | inner) for part in parts) for inner in _indices(stacked, sizes))
        absent = [name for row in rows for name in row if name not in names]
        if not absent and rows:
            yield Join(target.fill(outer), rows, bool(stacked), entry.get("keep", False))
        elif len(absent) < len(rows) * len(parts):
            raise ValueError(f"{target.fill(outer)} needs {absent[0]}, which the model lacks")
