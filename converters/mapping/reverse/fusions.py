"""Finds a mapping's tensors inside those that transformers has renamed or fused, such as all of a layer's experts.

The mapping's `dcp` layout says how, since it has the names that the model has in memory.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from converters.core.moves import Move
from converters.mapping.language.layouts import JoinRule
from converters.mapping.language.names import Pattern
from converters.mapping.language.spec import Spec
from converters.sources import Array


class Member(NamedTuple):
    """One of the mapping's tensors, inside a stored one."""

    # Its data is read from the stored tensor.
    tensor: Array
    fused: str
    # Where it lies along the fused tensor's first dimension, if that stacks experts.
    position: int | None
    first_row: int

    def in_fused(self, move: Move) -> Move:
        """A move into this tensor, as one into the fused tensor."""
        if self.first_row:
            move = move.shifted(0, self.first_row)
        return move if self.position is None else move.stacked(self.position)


def members_of(spec: Spec, stored: Mapping[str, Array]) -> dict[str, Member]:
    """By name. A fused tensor is passed over if the model also has its members."""
    members: dict[str, Member] = {}
    layout = spec.layout_in_memory
    for prefix, in_memory in layout.rename.items():
        for tensor in stored.values():
            name = prefix + tensor.name.removeprefix(in_memory)
            if tensor.name.startswith(in_memory) and not tensor.name.startswith(prefix) and name not in stored:
                members[name] = Member(replace(tensor, name=name), tensor.name, position=None, first_row=0)
    for join in layout.joins:
        pattern = Pattern(join.target.text, {})
        for fused in stored.values():
            if found := pattern.match(fused.name):
                inside = {member.tensor.name: member for member in _cut(join, fused, found.fields)}
                if stored.keys().isdisjoint(inside):
                    members |= inside
    return members


def _cut(join: JoinRule, fused: Array, indices: Mapping[str, str]) -> Iterator[Member]:
    """Takes the parts for equal. If they are not, their shapes will not fit the config."""
    stacked_axes = {axis for part in join.parts for axis in part.fields} - indices.keys()
    shape = fused.shape[len(stacked_axes) :]
    if len(stacked_axes) > 1 or not fused.nbytes or not shape or shape[0] % len(join.parts):
        return
    rows = shape[0] // len(join.parts)
    for position in range(fused.shape[0]) if stacked_axes else [None]:
        for number, part in enumerate(join.parts):
            name = part.fill({**indices, **dict.fromkeys(stacked_axes, position)})
            tensor = Array(name, (rows, *shape[1:]), fused.dtype, chunks=list)
            yield Member(tensor, fused.name, position, number * rows)
