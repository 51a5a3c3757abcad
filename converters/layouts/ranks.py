"""Cuts tensors for one rank, and then fuses the shares. The other order gives right shapes and wrong values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from converters.core.boxes import Box, resized
from converters.core.moves import Move
from converters.core.tensors import Fill, Join, Needs, Region, Split, Tensor
from converters.layouts.joining import end_to_end, stacked


class _Output(NamedTuple):
    """What one of a rank's tensors is made of."""

    name: str
    parts: tuple[Tensor, ...]
    # The dimension along which the parts' shares are put end to end. None for a tensor that is only cut.
    dim: int | None


class Uncut(tuple[Tensor, ...]):
    """A model's tensors, together with the work on them that is the same for every rank."""

    needs: Needs
    outputs: list[_Output]

    @classmethod
    def of(cls, tensors: Sequence[Tensor], needs: Needs) -> Self:
        if isinstance(tensors, cls) and tensors.needs is needs:
            return tensors
        uncut = cls(tensors)
        uncut.needs, uncut.outputs = needs, list(_outputs(tensors, needs.joins))
        return uncut


def _outputs(tensors: Sequence[Tensor], joins: Sequence[Join]) -> Iterator[_Output]:
    """A fused tensor takes its first part's place, which keeps the source's order."""
    by_name = {tensor.name: tensor for tensor in tensors}
    by_first_part: dict[str, list[Join]] = {}
    used_up: set[str] = set()
    for join in joins:
        by_first_part.setdefault(join.rows[0][0], []).append(join)
        if not join.keeps_parts:
            used_up.update(*join.rows)
    for tensor in tensors:
        if tensor.name not in used_up:
            yield _Output(tensor.name, (tensor,), None)
        for join in by_first_part.get(tensor.name, ()):
            yield _joined(join, by_name)


def _joined(join: Join, tensors: Mapping[str, Tensor]) -> _Output:
    if not join.stacked:
        return _Output(join.name, tuple(tensors[name] for name in join.rows[0]), dim=0)
    columns = zip(*join.rows, strict=True)
    stacks = [stacked(join.name, [tensors[name] for name in column]) for column in columns]
    return _Output(join.name, tuple(stacks), dim=1)


def of_rank(tensors: Sequence[Tensor], needs: Needs, rank: int, ranks: int) -> list[Tensor]:
    """One rank's tensors: its share of each, fused as the consumer needs, and the consumer's constants."""
    result = []
    for output in Uncut.of(tensors, needs).outputs:
        shares = [_share(part, needs, rank, ranks) for part in output.parts]
        share = shares[0] if output.dim is None else end_to_end(output.name, shares, output.dim)
        result.append(replace(share, name=needs.name_for(share.name)) if needs.renamed else share)
    return result + [_constant(name, value) for name, value in needs.scalars.items()]


def _constant(name: str, value: float) -> Tensor:
    point = Box((), ())
    return Tensor(name, (), np.dtype(np.float32), (), (Fill(point, value),), region=Region((), (point,)))


def divides(split: Split, needs: Needs, ranks: int) -> bool:
    """Whether the ranks can each have as many units, or else share each unit evenly."""
    if _padded_units(split, needs) % ranks == 0:
        return True
    return split.label in needs.repeat and ranks % split.units == 0


def _padded_units(split: Split, needs: Needs) -> int:
    multiple = needs.pad.get(split.label, 1)
    return -(-split.units // multiple) * multiple


def _share(tensor: Tensor, needs: Needs, rank: int, ranks: int) -> Tensor:
    whole, split = Box.whole(tensor.shape), tensor.split
    if split is None:
        return Tensor(
            tensor.name, tensor.shape, tensor.dtype, tensor.moves, tensor.fills, None, Region(whole.shape, (whole,))
        )
    if split.blocks > 1:
        shares = [_share(block, needs, rank, ranks) for block in _blocks(tensor, split)]
        return end_to_end(tensor.name, shares, split.dim)
    dim, units = split.dim, _padded_units(split, needs)
    unit = tensor.shape[dim] // split.units
    # With fewer units than ranks, neighbouring ranks hold the same one.
    start = rank * units // ranks * unit
    length = max(1, units // ranks) * unit
    # What lies beyond the tensor's end is padding.
    held = max(0, min(length, tensor.shape[dim] - start))
    return Tensor(
        tensor.name,
        resized(tensor.shape, dim, length),
        tensor.dtype,
        moves=moves_between(tensor, dim, start, start + length),
        fills=(Fill(whole.along(dim, held, length - held), 0.0),) if held < length else (),
        split=split,
        region=Region(tensor.shape, (whole.along(dim, start, held),) if held else ()),
    )


def _blocks(tensor: Tensor, split: Split) -> Iterator[Tensor]:
    """Each block of a fused tensor as a tensor of its own."""
    length = tensor.shape[split.dim] // split.blocks
    shape = resized(tensor.shape, split.dim, length)
    for block in range(split.blocks):
        moves = moves_between(tensor, split.dim, block * length, (block + 1) * length)
        yield replace(tensor, shape=shape, moves=moves, split=split._replace(blocks=1))


def moves_between(tensor: Tensor, dim: int, start: int, stop: int) -> tuple[Move, ...]:
    """The moves that fill a range of one dimension as a tensor of its own."""
    return tuple(part.shifted(dim, -start) for move in tensor.moves for part in move.writing(dim, start, stop))
