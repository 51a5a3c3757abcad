"""Takes a weight's factors through the moves that made a tensor of it, which gives the factors of that tensor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from converters.core.boxes import Box, Shape, c_strides
from converters.core.dtypes import DType, Values
from converters.core.moves import Arithmetic, Axis, Move
from converters.core.tensors import Tensor
from converters.derive.lora.arrangement import RANK, Arrangement, Holding
from converters.derive.lora.updates import Update


class NoProduct(ValueError):
    """Why a tensor's update is not one product of two factors, as the rest of a sentence."""


@dataclass(frozen=True)
class TunedTensor:
    """A tensor, and the updates of the weights that it is made from."""

    tensor: Tensor
    updates: Sequence[Update]

    def moves_into(self, block: Box, update: Update) -> list[Move]:
        """The parts of the tensor's moves that fill a block from that update's weight."""
        parts = [move for move in self.tensor.moves if move.array == update.weight.array.name]
        for dim, (start, size) in enumerate(zip(block.start, block.shape, strict=True)):
            parts = [clipped for part in parts for clipped in part.writing(dim, start, start + size)]
        return parts


@dataclass(frozen=True)
class TensorFactors:
    """The tensor's update is scale · B · A, as in PyTorch, or the transpose of that."""

    tensor: Tensor
    update: Update
    # [rank, inputs...] and [outputs, rank], as moves from the stored factors.
    a: Tensor
    b: Tensor
    # The tensor has its inputs first, as an embedding does.
    is_transposed: bool


def factors_of(tensor: Tensor, update: Update, dtype: DType | None) -> TensorFactors:
    """Raises NoProduct."""
    if tensor.fills or any(move.array != update.weight.array.name for move in tensor.moves):
        raise NoProduct("is joined from several arrays")
    arrangement, pair = update.arrangement, update.pair
    if not arrangement.outputs:
        raise NoProduct("is no matrix")
    input_targets = _target_dims(tensor.moves, arrangement.inputs)
    output_targets = _target_dims(tensor.moves, arrangement.outputs)
    is_transposed = len(tensor.shape) == 2 and (0 in input_targets or 1 in output_targets)
    output_dim = 1 if is_transposed else 0
    has_one_output_dim = output_targets <= {output_dim} and output_dim not in input_targets
    if len(tensor.shape) < 2 or not has_one_output_dim or _target_dims(tensor.moves, arrangement.stacked):
        raise NoProduct("holds several matrices, such as experts or layers, or mixes inputs and outputs")

    moves = [_transposed(move) for move in tensor.moves] if is_transposed else tensor.moves
    outputs, *inputs = tensor.shape[::-1] if is_transposed else tensor.shape
    a_moves = dict.fromkeys(_move_of_a(move, update) for move in moves)
    b_moves = dict.fromkeys(_move_of_b(move, update) for move in moves)
    a = Tensor(tensor.name, (pair.rank, *inputs), dtype or pair.a.array.export_dtype, tuple(a_moves))
    b = Tensor(tensor.name, (outputs, pair.rank), dtype or pair.b.array.export_dtype, tuple(b_moves))
    if not _is_filled_once(a) or not _is_filled_once(b):
        raise NoProduct("is made of parts that would each need factors of their own")
    return TensorFactors(tensor, update, a, b, is_transposed)


def _target_dims(moves: Sequence[Move], source_dims: Shape) -> set[int]:
    return {axis.target_dim for move in moves for axis in move.axes if axis.source_dim in source_dims}


def _transposed(move: Move) -> Move:
    axes = tuple(axis._replace(target_dim=1 - axis.target_dim) for axis in move.axes)
    return move._replace(target=move.target[::-1], axes=axes)


def _move_of_a(move: Move, update: Update) -> Move:
    arrangement = update.arrangement
    axes = [axis for axis in move.axes if axis.source_dim in arrangement.inputs]
    axes.append(Axis(arrangement.rank, RANK, 1, 0, 1))
    of_weight = Move(update.pair.a.array.name, move.source, (0, *move.target[1:]), tuple(axes))
    return _reading_factor(of_weight, arrangement, arrangement.a)


def _move_of_b(move: Move, update: Update) -> Move:
    """B takes what the weight is multiplied by."""
    arrangement = update.arrangement
    axes = [axis for axis in move.axes if axis.source_dim in arrangement.outputs]
    axes.append(Axis(arrangement.rank, RANK, 1, 1, 1))
    of_weight = Move(update.pair.b.array.name, move.source, (move.target[0], 0), tuple(axes), _scaling(move))
    return _reading_factor(of_weight, arrangement, arrangement.b)


def _scaling(move: Move) -> Arithmetic:
    """What a move does to an update. An offset belongs to the weight alone."""
    return tuple(step for step in move.arithmetic if step[0] != "add")


def _reading_factor(move: Move, arrangement: Arrangement, factor: Holding) -> Move:
    """From a move whose source is given in the weight's dims, to one that reads a factor as it is stored."""
    start = [0] * len(factor)
    axes = []
    for stored_dim, dims in enumerate(factor):
        for dim, stride in zip(dims, c_strides([arrangement.size(dim) for dim in dims]), strict=True):
            start[stored_dim] += 0 if dim == RANK else move.source[dim] * stride
            for axis in move.axes:
                if axis.source_dim == dim and axis.size > 1:
                    axes.append(axis._replace(source_dim=stored_dim, source_step=axis.source_step * stride))
    return move._replace(source=tuple(start), axes=tuple(axes))


def _is_filled_once(tensor: Tensor) -> bool:
    moved = sum(move.size for move in tensor.moves)
    return moved == math.prod(tensor.shape) and len({move.target for move in tensor.moves}) == len(tensor.moves)


def gathered(factor: Tensor, stored: Values) -> Values:
    """A tensor's factor in float32, given the whole of the stored one."""
    values = np.empty(factor.shape, np.float32)
    for move in factor.moves:
        source, target = _views(move, stored, values)
        target[...] = source
        _scale(target, move)
    return values


def add_moved(move: Move, product: Values, block: Box, values: Values) -> None:
    """Adds the update of the box that a move reads to the values of the block that it writes in."""
    start = tuple(index - first for index, first in zip(move.target, block.start, strict=True))
    source, target = _views(move._replace(source=(0,) * product.ndim, target=start), product, values)
    _scale(source, move)
    target += source


def _scale(values: Values, move: Move) -> None:
    for operation, operand in _scaling(move):
        values *= np.float32(operand if operation == "multiply" else 1 / operand)


def _views(move: Move, source: Values, target: Values) -> tuple[Values, Values]:
    """The elements that a move reads, and those that it writes."""
    sizes = [axis.size for axis in move.axes]
    read = _view(source, move.source, sizes, [(axis.source_dim, axis.source_step) for axis in move.axes])
    written = _view(target, move.target, sizes, [(axis.target_dim, axis.target_step) for axis in move.axes])
    return read, written


def _view(values: Values, start: Shape, sizes: Sequence[int], steps: Sequence[tuple[int, int]]) -> Values:
    """The elements of a contiguous array that some loops reach. Each loop has a dim, and a step along that."""
    offset = sum(index * stride for index, stride in zip(start, values.strides, strict=True))
    strides = [step * values.strides[dim] for dim, step in steps]
    return np.ndarray(sizes, values.dtype, values.reshape(-1).view(np.uint8), offset, strides)
