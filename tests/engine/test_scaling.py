"""What changes with many workers, little memory and scratch files. Work is counted, never timed."""

import io
import threading
from functools import partial

import numpy as np
import pytest
import support as s

from converters import engine
from converters.core.boxes import Box
from converters.core.moves import Axis, Move
from converters.core.tensors import Tensor
from converters.engine import scratch
from converters.engine.deliveries import Deliveries, by_array
from converters.engine.routes import choose_route
from converters.sources import Array, Chunk

VALUES = s.normal(256, 8, 128).astype(np.float32)
TIGHT = engine.Budget(workers=4, block=8192, streams=9999, tiles=300_000)
ROOMY = engine.Budget(workers=4, block=8192, streams=9999, tiles=1 << 26)


def stored(values, cell, opened=None):
    whole = Box.whole(values.shape)

    def open_chunk(box):
        if opened is not None:
            opened.append(box)
        return io.BytesIO(values[box.within(whole)].tobytes())

    chunks = [Chunk(box, partial(open_chunk, box), "memory") for box in whole.cut(cell)]
    return Array("x", values.shape, values.dtype, lambda: chunks)


def layers(shape, wanted=None, dtype=np.float32):
    """Tensors [out, in] from an array [in, layer, out]."""
    inputs, count, outputs = shape
    axes = (Axis(inputs, 0, 1, 1, 1), Axis(outputs, 2, 1, 0, 1))
    return [
        Tensor(str(layer), (outputs, inputs), np.dtype(dtype), (Move("x", (0, layer, 0), (0, 0), axes),))
        for layer in wanted or range(count)
    ]


class Layers:
    def __init__(self, tensors):
        self.tensors = tensors
        self.written = [bytearray(tensor.nbytes) for tensor in tensors]

    def write(self, index, offsets, data):
        for offset, run in engine.runs(offsets, data):
            self.written[index][offset : offset + len(run)] = run


def export(array, tensors, budget):
    sink = Layers(tensors)
    engine.run(tensors, {"x": array}, sink, budget)
    assert sink.written == [VALUES[:, int(tensor.name)].T.tobytes() for tensor in tensors]


@pytest.mark.parametrize(
    ("budget", "wanted", "parked_layers"), [(TIGHT, None, 8), (TIGHT, [1, 6], 2), (ROOMY, None, 0)], ids=str
)
@pytest.mark.parametrize("rows", [1, 32, 256])
def test_scratch_bytes_are_known_in_advance(budget, wanted, parked_layers, rows, monkeypatch):
    sizes, write_at = [], scratch.write_at
    monkeypatch.setattr(scratch, "write_at", lambda file, data, at: sizes.append(len(data)) or write_at(file, data, at))
    array, tensors = stored(VALUES, (rows, 8, 128)), layers(VALUES.shape, wanted)
    export(array, tensors, budget)
    expected = parked_layers * tensors[0].nbytes
    assert sum(sizes) == expected
    assert engine.scratch_bytes(tensors, {"x": array}, budget) == (expected, expected)


def test_all_workers_write_to_scratch_at_once(monkeypatch):
    everyone, met, write_at = threading.Barrier(TIGHT.workers), set(), scratch.write_at

    def write_after_meeting(file, data, at):
        if threading.get_ident() not in met:
            everyone.wait(timeout=60)  # Only ends a hang.
            met.add(threading.get_ident())
        write_at(file, data, at)

    monkeypatch.setattr(scratch, "write_at", write_after_meeting)
    export(stored(VALUES, (4, 8, 128)), layers(VALUES.shape), TIGHT)
    assert len(met) == TIGHT.workers


@pytest.mark.parametrize("memory", [200_000_000, 700_000_000, 1_800_000_000])
def test_a_70b_array_is_cut_alike_for_few_and_many_workers(memory):
    shape = (8192, 80, 28672)
    chunks = [Chunk(box, io.BytesIO, "nowhere", memory=3 << 20) for box in Box.whole(shape).cut((8, 80, 28672))]
    array = Array("x", shape, np.dtype(np.float32), lambda: chunks)
    deliveries = Deliveries(array, by_array(layers(shape, dtype=np.float16))["x"])
    few, many = (choose_route(deliveries, engine.Budget.of(memory, workers, 3 << 20)) for workers in (2, 200))
    assert few.section_shape == many.section_shape
    assert few.section_shape[0] == 8192
    assert few.cutting == many.cutting


@pytest.mark.parametrize(("workers", "parked"), [(2, 0), (8, VALUES.nbytes)])
def test_scratch_is_chosen_when_a_tile_would_feed_one_of_many_workers(workers, parked):
    array, tensors = stored(VALUES, (256, 8, 16)), layers(VALUES.shape)
    budget = engine.Budget(workers, block=8192, streams=9999, tiles=200_000)
    assert engine.scratch_bytes(tensors, {"x": array}, budget).total == parked
    export(array, tensors, budget)


def test_chunks_that_no_move_reads_stay_closed():
    opened = []
    export(stored(VALUES, (128, 1, 128), opened), layers(VALUES.shape, [5]), ROOMY)
    assert sorted(box.start for box in opened) == [(0, 5, 0), (128, 5, 0)]


def test_a_tile_whose_chunks_cannot_be_listed_is_never_written():
    class Failing(list):
        def __getitem__(self, position):
            if position == 7:
                raise OSError("the listing is gone")
            return super().__getitem__(position)

    chunks = Failing(stored(VALUES, (32, 8, 128)).chunks())
    sink = Layers(layers(VALUES.shape))
    with pytest.raises(OSError, match="the listing is gone"):
        engine.run(sink.tensors, {"x": Array("x", VALUES.shape, VALUES.dtype, lambda: chunks)}, sink, ROOMY)
    assert not any(map(any, sink.written))


@pytest.mark.parametrize("allowed", [0, 1])
def test_threads_that_cannot_start_leave_the_work_to_the_rest(allowed, monkeypatch):
    attempts, start = [], threading.Thread.start

    def start_or_refuse(thread):
        attempts.append(thread)
        if len(attempts) > allowed:
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start_or_refuse)
    export(stored(VALUES, (32, 8, 128)), layers(VALUES.shape), TIGHT)
    assert len(attempts) == allowed + 1
