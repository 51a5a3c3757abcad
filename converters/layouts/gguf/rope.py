"""RoPE as llama.cpp's `llama` architecture has it: neighbouring rows as pairs, and Llama 3.1's scaling as a tensor."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from converters.core.boxes import Box
from converters.core.moves import Axis, Move
from converters.core.tensors import Fill, Tensor
from converters.errors import MappingError
from converters.layouts.gguf.settings import ORIGINAL_LENGTH, Settings


def interleaved(tensor: Tensor, head_dim: int) -> Tensor:
    """In each head, row j goes to 2j, and row j + head_dim / 2 to 2j + 1."""
    moves = [_with_loops_cut(_with_loops_cut(move, head_dim), head_dim // 2) for move in tensor.moves]
    if tensor.fills or not all(_has_even_steps(move, head_dim) for move in moves):
        raise MappingError(
            f"The mapping pads, flips or pieces together {tensor.name} within a head, so its rows cannot be reordered "
            "for llama.cpp. Export to safetensors first, and that folder to GGUF."
        )
    return replace(tensor, moves=tuple(_reordered(move, head_dim) for move in moves))


def _new_row(row: int, head_dim: int) -> int:
    head, within = divmod(row, head_dim)
    half, pair = divmod(within, head_dim // 2)
    return head * head_dim + 2 * pair + half


def _with_loops_cut(move: Move, rows: int) -> Move:
    """The same move, with a loop that runs through several groups of this many rows as one within and one across."""
    axes = []
    for axis in move.axes:
        turns, remainder = divmod(rows, axis.target_step)
        if axis.target_dim == 0 and not remainder and 1 < turns < axis.size and axis.size % turns == 0:
            across = Axis(axis.size // turns, axis.source_dim, axis.source_step * turns, 0, rows)
            axes += [across, axis._replace(size=turns)]
        else:
            axes.append(axis)
    return move._replace(axes=tuple(axes))


def _has_even_steps(move: Move, head_dim: int) -> bool:
    """Whether no loop runs over the end of a head or of a half. Only then is each a loop in the new order too."""
    loops = [axis for axis in move.axes if axis.target_dim == 0]
    if any(axis.target_step < 0 for axis in loops):
        return False
    for rows in (head_dim // 2, head_dim):
        reach = sum((axis.size - 1) * (axis.target_step % rows) for axis in loops)
        if move.target[0] % rows + reach >= rows:
            return False
    return True


def _reordered(move: Move, head_dim: int) -> Move:
    axes = [
        axis._replace(target_step=_new_row(axis.target_step, head_dim)) if axis.target_dim == 0 else axis
        for axis in move.axes
    ]
    return move._replace(target=(_new_row(move.target[0], head_dim), *move.target[1:]), axes=tuple(axes))


def divisors(name: str, settings: Settings) -> Tensor:
    """Llama 3.1's scaling: what each of RoPE's frequencies is divided by."""
    fills = tuple(Fill(Box((pair,), (1,)), value) for pair, value in enumerate(_divisors(settings)))
    return Tensor(name, (len(fills),), np.dtype(np.float32), (), fills)


def _divisors(settings: Settings) -> Iterator[float]:
    head_dim, base = settings.integer("head_dim"), settings.number("rope_theta")
    factor, context = settings.number("rope_scaling.factor"), settings.integer(ORIGINAL_LENGTH)
    low, high = settings.number("rope_scaling.low_freq_factor"), settings.number("rope_scaling.high_freq_factor")
    for pair in range(head_dim // 2):
        wavelength = 2 * math.pi * base ** (2 * pair / head_dim)
        unscaled_share = min(1.0, max(0.0, (context / wavelength - low) / (high - low)))
        yield 1 / ((1 - unscaled_share) / factor + unscaled_share)
