"""Computed chunks, their operands and the mean, on random chunk grids."""

import io
from collections import Counter
from contextlib import closing

import ml_dtypes
import numpy as np
import pytest

from converters.core.boxes import Box
from converters.derive import average, computed, operands
from converters.derive.operands import Operand
from converters.derive.quantized.arrays import Quantized, Tiled
from converters.derive.quantized.padding import has_padded_tiles
from converters.derive.quantized.schemes import conventions
from converters.derive.quantized.tiling import Tiling
from converters.errors import OutputError, SourceError
from converters.sources import Array, Chunk
from converters.sources.base import ChunkReader

SEEDS = range(150)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(computed, "BLOCK_ELEMENTS", 11)
    monkeypatch.setattr(operands, "_SLAB_BYTES", 56)


class Files:
    """Makes arrays, and counts how their chunks are opened."""

    def __init__(self):
        self.opened = Counter()
        self.open_now = self.most_open = 0

    def array(self, values, cell, name="w", damage=lambda data: data, memory=0):
        padded = np.full([-(-size // step) * step for size, step in zip(values.shape, cell, strict=True)], 77.0)
        padded, whole = padded.astype(values.dtype), Box.whole(padded.shape)
        padded[Box.whole(values.shape).within(whole)] = values
        chunks = [
            Chunk(box, self._opener((name, box), damage(padded[box.within(whole)].tobytes())), "file", memory)
            for box in whole.cut(cell)
        ]
        return Array(name, values.shape, values.dtype, lambda: chunks)

    def _opener(self, key, data):
        files = self

        class Stream(io.BytesIO):
            def close(self):
                files.open_now -= not self.closed
                super().close()

        def open_stream():
            self.opened[key] += 1
            self.open_now += 1
            self.most_open = max(self.most_open, self.open_now)
            return Stream(data)

        return open_stream


def random_shape(random):
    return tuple(map(int, random.integers(1, 10, random.integers(0, 4))))


def random_cell(random, shape):
    return tuple(int(random.integers(1, size + 3)) for size in shape)


def random_values(random, shape, dtype):
    return np.asarray(random.normal(size=shape)).astype(dtype)


@pytest.mark.parametrize("seed", SEEDS)
def test_any_box_is_read_from_any_grid(seed):
    random, files = np.random.default_rng(seed), Files()
    shape = random_shape(random)
    values = random_values(random, shape, [np.float32, ml_dtypes.bfloat16][seed % 2])
    start = tuple(int(random.integers(size)) for size in shape)
    box = Box(start, tuple(int(random.integers(1, size - at + 1)) for size, at in zip(shape, start, strict=True)))
    with closing(Operand(files.array(values, random_cell(random, shape))).open(box)) as reader:
        for block in computed.blocks_of(box):
            got = np.empty(block.shape, np.float32)
            reader.fill(block, got)
            np.testing.assert_array_equal(got, values[block.within(Box.whole(shape))].astype(np.float32))
        assert files.open_now == 0
    assert set(files.opened.values()) == {1}


@pytest.mark.parametrize("box", [Box((0, 0), (6, 8)), Box((0, 0), (1, 2))], ids=["whole", "start"])
@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data + b"x"], ids=["short", "long"])
def test_a_damaged_end_is_found_even_if_it_is_not_wanted(box, damage):
    files = Files()
    operand = Operand(files.array(np.ones((6, 8), np.float32), (6, 8), damage=damage))
    with closing(operand.open(box)) as reader, pytest.raises(SourceError, match="Cannot read w from file"):
        reader.read(box)
    assert files.open_now == 0


@pytest.mark.parametrize("elements", [1, 5, 11, 13, 63])
def test_a_computed_chunk_gives_the_same_bytes_in_reads_of_any_size(elements):
    values = np.arange(63, dtype=np.float32).reshape(7, 9)
    operand, whole = Operand(Files().array(values, (3, 4))), Box.whole((7, 9))
    chunk = computed.computed_chunk(whole, values.dtype, lambda: operand.open(whole), operand.chunks_in(whole))
    assert chunk.open_files == 9
    got = np.empty(63, np.float32)
    with closing(ChunkReader(operand.array, chunk)) as reader:
        for start in range(0, 63, elements):
            reader.fill(got[start : start + elements])
        reader.finish()
    np.testing.assert_array_equal(got, values.ravel())


@pytest.mark.parametrize("seed", SEEDS)
def test_the_mean_is_the_same_on_any_grids_and_in_any_room(seed, tmp_path):
    random = np.random.default_rng(seed)
    shape, dtype = random_shape(random), [np.float32, ml_dtypes.bfloat16, np.float64][seed % 3]
    steps = [random_values(random, shape, dtype) for _ in range(random.integers(1, 8))]
    cells = [random_cell(random, shape) for _ in range(seed % 4 + 1)]
    working = computed.working_dtype(np.dtype(dtype))
    want = sum(values.astype(working) for values in steps) / working.type(len(steps))
    for memory in (1, 300, 10**9):
        files = Files()
        arrays = [files.array(values, cells[at % len(cells)], f"w{at}", memory=100) for at, values in enumerate(steps)]
        mean = average.mean(arrays, average.Room(memory, tmp_path))
        np.testing.assert_array_equal(mean.read(), want, strict=True)
        assert mean.export_dtype == dtype
        assert list(files.opened.values()) == [1] * sum(len(array.chunks()) for array in arrays)
        assert files.open_now == 0
        assert files.most_open <= min(32, max(1, memory // 100), max(chunk.open_files for chunk in mean.chunks()))
    assert not list(tmp_path.iterdir())


def mean_of(steps, memory=10**9, scratch=None):
    arrays = [Files().array(values, (4,) * values.ndim, memory=100) for values in steps]
    return average.mean(arrays, average.Room(memory, scratch))


def test_an_empty_array_has_an_empty_mean():
    assert mean_of([np.ones((0, 3), np.float32)] * 2).read().shape == (0, 3)


def test_values_at_the_limit_and_the_sign_of_zero_survive():
    values = np.array([ml_dtypes.finfo(ml_dtypes.bfloat16).min, -0.0, np.inf], ml_dtypes.bfloat16)
    assert mean_of([values] * 5).read().tobytes() == values.astype(np.float32).tobytes()


def test_a_scratch_folder_that_cannot_be_used_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OutputError, match="--scratch"):
        mean_of([np.ones(4, np.float32)] * 2, memory=1, scratch=tmp_path / "file").read()


def test_the_sample_for_padded_tiles_decodes_only_the_start_of_a_chunk():
    """A device's shard holds every expert and layer, and planning must not read it all."""
    files = Files()
    tiles = np.random.default_rng(0).normal(size=(2, 2, 64, 4096))
    codes = np.round(tiles / np.abs(tiles).max(axis=2, keepdims=True) * 127).astype(np.int8).reshape(2, 128, 4096)
    padded = np.tile(codes[:, :96], (4, 1, 1))
    only_the_start = files.array(padded, (8, 96, 2048), damage=lambda data: data[: len(data) // 2])
    assert has_padded_tiles(only_the_start, Tiling(tile=(1, 48, 1), axes=(0, 1, 2)))
    assert files.open_now == 0


def test_only_float_codes_set_memory_aside_for_a_lookup():
    """It counts for each open chunk, and too much of it sends a weight from many devices through scratch."""

    def memory(dtype):
        codes, scale = Files().array(np.zeros(8, dtype), (8,)), Files().array(np.ones(1, np.float32), (1,))
        weight = Quantized("w", conventions().schemes[0], codes, Tiled(scale, Tiling((8,), (0,))), None)
        return weight.as_floats().chunks()[0].memory

    assert memory(ml_dtypes.int4) == memory(np.int8) < memory(ml_dtypes.float8_e4m3fn)
