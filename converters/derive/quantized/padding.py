"""Tells the tiles of qwix's padded_ptq from equal ones. Only the codes show it, since no tile size is stored.

Two scales for 96 inputs may cover 48 and 48, or 64 and 32. A scale takes its tile's largest weight to the largest
code, the peak, so the first peak of each channel lies inside the real first tile.
"""

import math
from contextlib import closing
from dataclasses import replace

import ml_dtypes
import numpy as np

from converters.core import dtypes
from converters.core.boxes import Box, slab_shape
from converters.core.dtypes import DType, Values
from converters.derive.operands import Operand
from converters.derive.quantized.tiling import Tiling
from converters.errors import SourceError
from converters.sources import Array, Chunk
from converters.sources.base import ChunkReader

_SAMPLE_ELEMENTS = 1 << 19
_SLAB_ELEMENTS = 1 << 18
_LARGEST_DECODER = 1 << 26
# A model that computes in bfloat16 may fall a code or two short of int8's peak.
_NEAR_THE_PEAK = 0.98
# With so many channels that chance would leave without a peak, it leaves none in 1 of 22,000 weights.
_CONVINCING = 10


def has_padded_tiles(codes: Array, tiling: Tiling) -> bool:
    """Whether a sample of the codes shows that the first tile along some axis is longer than an equal share."""
    for axis, size in tiling.divided_axes(codes.shape).items():
        count = codes.shape[axis] // size
        longest = (codes.shape[axis] - 1) // (count - 1)  # A longer tile would need fewer scales.
        if longest == size:
            continue
        first_tiles = replace(tiling, tile=(*tiling.tile[:axis], longest, *tiling.tile[axis + 1 :]))
        sample = _sample(codes, first_tiles, axis)
        if sample is not None and _reaches_beyond(sample, size, _peak(codes.dtype)):
            return True
    return False


def _peak(dtype: DType) -> float:
    limits = ml_dtypes.finfo(dtype) if "float" in dtypes.name(dtype) else ml_dtypes.iinfo(dtype)
    return float(limits.max)


def _sample(codes: Array, tiling: Tiling, axis: int) -> Values | None:
    """The first tile of some channels. A row has a channel's largest magnitude at each position of the axis."""
    channels = _SAMPLE_ELEMENTS // math.prod(tiling.tile)
    if channels < _CONVINCING:
        return None
    grid = [1 if dim == axis else size // tiling.tile[dim] for dim, size in enumerate(codes.shape)]
    tiles = Box.whole(slab_shape(tuple(grid), channels))
    values = _read(codes, tiling.covered_by(tiles))
    if values is None:
        return None
    # Each axis is split in two, the tile and the place in it.
    by_tile = np.abs(values).reshape([size for pair in zip(tiles.shape, tiling.tile, strict=True) for size in pair])
    other_places = tuple(2 * dim + 1 for dim in range(len(grid)) if dim != axis)
    largest: Values = by_tile.max(axis=other_places, keepdims=True)
    return np.moveaxis(largest, 2 * axis + 1, -1).reshape(tiles.size, -1)


def _read(codes: Array, box: Box) -> Values | None:
    """None if that would take much memory, or meets damage, which is reported with all other damage."""
    values = np.empty(box.shape, np.float32)
    try:
        chunks = Operand(codes).chunks_in(box)
        if any(chunk.memory > _LARGEST_DECODER for chunk in chunks):
            return None
        for chunk in chunks:
            _copy_start(codes, chunk, box, values)
    except SourceError:
        return None
    return values


def _copy_start(codes: Array, chunk: Chunk, box: Box, values: Values) -> None:
    """Decodes a chunk only as far as the box reaches. Its checksum, maybe gigabytes later, is left to the export."""
    missing = chunk.box.overlap(box).size
    slabs = chunk.box.cut(slab_shape(chunk.box.shape, _SLAB_ELEMENTS))
    with closing(ChunkReader(codes, chunk)) as reader:
        while missing:
            slab = next(slabs)
            stored = np.empty(slab.shape, codes.dtype)
            reader.fill(stored)
            if (shared := slab.overlap(box)).size:
                values[shared.within(box)] = stored[shared.within(slab)]
                missing -= shared.size


def _reaches_beyond(sample: Values, size: int, peak: float) -> bool:
    """Whether every channel has a peak, some only after `size` codes, and chance does not explain that."""
    channels = sample[sample[:, :size].any(axis=1)]  # A tile that was pruned to zeros has no peak.
    if not len(channels):
        return False
    is_peak = channels >= peak * _NEAR_THE_PEAK
    if not is_peak.any(axis=1).all():
        return False
    length = int(is_peak.argmax(axis=1).max()) + 1
    missed_by_chance = len(channels) * (1 - is_peak[:, :length].mean()) ** length
    return length > size and bool(missed_by_chance >= _CONVINCING)
