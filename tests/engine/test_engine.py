"""The engine, held to NumPy and einops over random shapes, chunk grids, patterns and budgets."""

import collections
import io
import itertools
import math
import random
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import einops
import ml_dtypes
import numpy as np
import pytest
import support as s

import converters
from converters import engine
from converters.core.boxes import Box, tile_exactly
from converters.core.moves import Axis, Move
from converters.core.tensors import Needs, Tensor
from converters.engine.budget import Reading
from converters.engine.kernels import CastOverflow, Kernel
from converters.engine.memory_limit import MemoryLimit
from converters.engine.schedule import Schedule
from converters.engine.scratch import Scratch
from converters.layouts.ranks import of_rank
from converters.mapping.language import catalog
from converters.mapping.resolve import config, model
from converters.mapping.resolve.matching import match
from converters.sources import Array, Chunk, streams
from converters.support import machine
from converters.weights.selection import Selection, Weight


class Collector:
    def __init__(self, tensors):
        self.values = [np.zeros(tensor.shape, tensor.dtype) for tensor in tensors]
        self.writes = [np.zeros(tensor.nbytes, int) for tensor in tensors]

    def write(self, index, offsets, data):
        for offset, run in engine.runs(offsets, data):
            self.values[index].reshape(-1).view(np.uint8)[offset : offset + len(run)] = np.frombuffer(run, np.uint8)
            self.writes[index][offset : offset + len(run)] += 1


def chunked(values, rng, opened):
    """On a regular or an uneven grid, whose last cells may reach past the edge as zarr's do."""
    is_regular = rng.random() < 0.6
    edges = []
    for size in values.shape:
        if is_regular:
            step = rng.randint(1, size + 1)
            cuts = range(0, size + step, step)
        else:
            inner = sorted(rng.sample(range(1, size), min(size - 1, rng.randint(0, 3))))
            cuts = [0, *inner, size + rng.choice([0, 0, 2])]
        edges.append(list(itertools.pairwise(cuts)))
    padded = np.pad(values, [(0, size + 2) for size in values.shape]) if values.ndim else values

    def chunk(ranges):
        box = Box(tuple(start for start, _ in ranges), tuple(stop - start for start, stop in ranges))

        def open_chunk():
            opened[box] += 1
            return io.BytesIO(padded[tuple(itertools.starmap(slice, ranges))].tobytes())

        return Chunk(box, open_chunk, "memory", memory=10)

    chunks = list(map(chunk, itertools.product(*edges)))
    if not is_regular:
        rng.shuffle(chunks)
    return Array("x", values.shape, values.dtype, lambda: chunks)


def grouped(names, rng):
    groups = []
    for name in rng.sample(names, len(names)):
        groups.append([name]) if not groups or rng.random() < 0.6 else groups[-1].append(name)
    return groups


def spelled(groups):
    return " ".join(f"({' '.join(group)})" for group in groups)


def run_engine(tensors, arrays, rng, tmp_path):
    block = rng.choice([16, 64, 300, 4000, 1 << 20])
    tiles = rng.choice([16, 100, 500, 3000, 1 << 26])
    sink = Collector(tensors)
    engine.run(
        tensors,
        arrays,
        sink,
        engine.Budget(rng.randint(1, 4), block, rng.choice([0, 35, 9999]), tiles),
        tmp_path,
    )
    assert all((count == 1).all() for count in sink.writes)
    return {tensor.name: values for tensor, values in zip(tensors, sink.values, strict=True)}


def tensors_of(arrays, dtype, tmp_path, **mapping):
    spec = catalog.load(s.write(tmp_path / "m.json", {"version": 1, **mapping}))
    selection = Selection([Weight(name, name, array) for name, array in arrays.items()])
    settings = config.Settings({}, {}, config.Purpose.EXPORT)
    return model.build(match(spec, selection), selection, settings, dtype and np.dtype(dtype), True).tensors


@pytest.mark.parametrize("seed", range(250))
def test_random_patterns_match_einops(seed, tmp_path):
    rng = random.Random(seed)
    sizes = {name: rng.choice([1, 2, 2, 3, 4, 5, 6]) for name in "abcde"[: rng.randint(1, 5)]}
    unstacked = [name for name in sizes if rng.random() < 0.2]
    left, right = grouped(list(sizes), rng), grouped([name for name in sizes if name not in unstacked], rng)
    stored_type, dtype = (
        rng.choice(["f4", "f8", "f2", "i1", ml_dtypes.bfloat16]),
        rng.choice([None, ml_dtypes.bfloat16, "f4"]),
    )
    values = (s.normal(*(math.prod(sizes[name] for name in group) for group in left), seed=seed) * 99).astype(
        stored_type
    )
    is_scaled = stored_type in ("f4", "f2") and rng.random() < 0.4
    rule = {
        "from": "x",
        "to": "t" + "".join(f".{{{name}}}" for name in unstacked),
        "axes": f"{spelled(left)} -> {spelled(right)}",
    }
    split_dim = rng.randrange(len(right)) if right else None
    rule |= {"tp": right[split_dim][0]} if right else {}
    adjust = [{"to": "*", "multiply": 0.3, "add": -1}] * is_scaled
    opened = collections.Counter()
    array = chunked(values, rng, opened)
    tensors = tensors_of({"x": array}, dtype, tmp_path, sizes=sizes, rules=[rule], adjust=adjust)

    computed = values.astype("f4") * np.float32(0.3) + np.float32(-1) if is_scaled else values
    computed = computed.astype(dtype if dtype and stored_type != "i1" else stored_type)
    stack = einops.rearrange(computed, f"{spelled(left)} -> {' '.join(unstacked)} {spelled(right)}", **sizes)
    want = {".".join(["t", *map(str, index)]): stack[index] for index in np.ndindex(stack.shape[: len(unstacked)])}
    s.assert_same(run_engine(tensors, {"x": array}, rng, tmp_path), want)
    assert set(opened.values()) == {1}

    if right:
        ranks = rng.choice([count for count in range(1, 7) if sizes[rule["tp"]] % count == 0])
        rank = rng.randrange(ranks)
        pieces = {name: np.split(whole, ranks, split_dim)[rank] for name, whole in want.items()}
        s.assert_same(run_engine(of_rank(tensors, Needs(), rank, ranks), {"x": array}, rng, tmp_path), pieces)


@pytest.mark.parametrize("seed", range(100))
def test_arrays_that_alternate_in_a_tensor_match_einops(seed, tmp_path):
    rng = random.Random(seed)
    sizes = {name: rng.randint(2, 5) for name in "wabcl"}
    left, right = grouped(list("abcl"), rng), grouped(list("wabc"), rng)
    shape = [math.prod(sizes[name] for name in group) for group in left]
    stored_types = rng.choice([["f4"], ["f2"], ["f4", ml_dtypes.bfloat16], ["f2", ml_dtypes.bfloat16]])
    values = [s.normal(*shape, seed=seed + w).astype(rng.choice(stored_types)) for w in range(sizes["w"])]
    opened = [collections.Counter() for _ in values]
    has_one_grid = rng.random() < 0.6
    arrays = {}
    for w, (strand, counter) in enumerate(zip(values, opened, strict=True)):
        arrays[f"x{w}"] = replace(chunked(strand, random.Random(seed) if has_one_grid else rng, counter), name=f"x{w}")
    rule = {"from": "x{w}", "to": "t.{l}", "axes": f"{spelled(left)} -> {spelled(right)}"}
    tensors = tensors_of(arrays, ml_dtypes.bfloat16, tmp_path, sizes=sizes, rules=[rule])
    copy = Tensor("copy", tuple(shape), np.dtype("f4"), (Move.copying("x1", tuple(shape)),))

    rounded = np.stack([strand.astype(ml_dtypes.bfloat16) for strand in values])
    stack = einops.rearrange(rounded, f"w {spelled(left)} -> l {spelled(right)}", **sizes)
    want = {f"t.{layer}": tensor for layer, tensor in enumerate(stack)} | {"copy": values[1].astype("f4")}
    s.assert_same(run_engine([*tensors, copy], arrays, rng, tmp_path), want)
    assert {count for counter in opened for count in counter.values()} == {1}


def test_alternating_columns_are_written_in_long_runs(tmp_path):
    shape = (4, 2, 16, 32)
    arrays = {
        name: copy_of(name, s.normal(*shape), list(Box.whole(shape).cut((2, 2, 8, 32))))[0] for name in ("x0", "x1")
    }
    rule = {"from": "x{w}", "to": "t.{layer}", "axes": "e layer d f -> e d (f w)"}
    tensors = tensors_of(arrays, None, tmp_path, rules=[rule])
    run_sizes = []
    sink = SimpleNamespace(write=lambda index, offsets, data: run_sizes.append(len(data) // len(offsets)))
    engine.run(tensors, arrays, sink, engine.Budget(2, 1 << 20, 9999, 1 << 26))
    assert run_sizes == [tensor.nbytes for tensor in tensors]


def copy_of(name, values, chunk_boxes):
    """An array with these chunks, and a tensor that is a plain copy of it."""
    whole = Box.whole(values.shape)
    chunks = [Chunk(box, partial(io.BytesIO, values[box.within(whole)].tobytes()), "memory") for box in chunk_boxes]
    array = Array(name, values.shape, values.dtype, lambda: chunks)
    axes = tuple(Axis(size, dim, 1, dim, 1) for dim, size in enumerate(values.shape))
    return array, Tensor(name, values.shape, values.dtype, (Move(name, whole.start, whole.start, axes),))


def test_a_tile_that_no_chunk_completes_is_an_error():
    array, tensor = copy_of("x", s.normal(4, 6), [Box((0, 0), (3, 6))])
    sink = Collector([tensor])
    with pytest.raises(converters.SourceError, match="chunks of x do not cover"):
        engine.run([tensor], {"x": array}, sink, engine.Budget(2, 1 << 20, 9999, 1 << 26))
    assert not sink.writes[0].all()


def test_a_schedule_that_stalls_is_an_error(monkeypatch):
    array, tensor = copy_of("x", s.normal(4, 6), [Box.whole((4, 6))])
    monkeypatch.setattr(Schedule, "_has_streams_for", lambda schedule, lane: False)
    with pytest.raises(AssertionError, match="a tile unwritten"):
        engine.run([tensor], {"x": array}, Collector([tensor]), engine.Budget(2, 1 << 20, 9999, 1 << 26))


@pytest.mark.parametrize("seed", range(60))
def test_blocked_transposes_match_numpy(seed):
    rng = random.Random(seed)
    shape = [rng.choice([1, 2, 3, 17, 130, 1100]) for _ in range(rng.randint(2, 4))]
    while math.prod(shape) > 3_000_000:
        shape[shape.index(max(shape))] = 64
    source = (
        s.normal(*shape)
        .astype(rng.choice(["f4", ml_dtypes.bfloat16, "f8"]))
        .transpose(rng.sample(range(len(shape)), len(shape)))
    )
    source = source[tuple(slice(None, None, rng.choice([1, 1, 2])) for _ in shape)]
    target = np.empty(source.shape, rng.choice([source.dtype, ml_dtypes.bfloat16, "f2"]))
    Kernel().transfer(target, source)
    assert target.tobytes() == source.astype(target.dtype).tobytes()


@pytest.mark.parametrize(("value", "dtype"), [(65520, "f2"), (-1e5, "f2"), (3.4e38, ml_dtypes.bfloat16), (-1e39, "f4")])
def test_only_finite_values_overflow(value, dtype):
    source, target = np.array([np.inf, -np.inf, np.nan, 65504]), np.empty(4, dtype)
    Kernel().transfer(target, source)
    assert np.isinf(target).tolist() == [True, True, False, False]
    source[3] = value
    with pytest.raises(CastOverflow):
        Kernel().transfer(target, source)


@pytest.mark.parametrize("options", [{}, {"tp": 2}, {"format": "pytorch", "max_shard_size": "20kB"}], ids=str)
def test_each_chunk_is_decoded_once_also_through_the_scratch_file(options, out, monkeypatch):
    golden = s.GOLDENS / "maxtext-llama3.1-scanned"
    options |= {"mapping": "maxtext-llama3.1", "config": golden / "config.json"}
    converters.convert(golden / "checkpoint", out / "roomy", **options)
    decoded, parked, zstd, park = collections.Counter(), [], streams.zstd, Scratch.park_tasks
    monkeypatch.setattr(streams, "zstd", lambda blob, window: decoded.update([blob]) or zstd(blob, window))
    monkeypatch.setattr(Scratch, "park_tasks", lambda scratch, band: parked.append(band) or park(scratch, band))
    monkeypatch.setattr(MemoryLimit, "budget", lambda *_, **__: engine.Budget(2, 2048, 0, 4000))
    converters.convert(golden / "checkpoint", out / "tight", **options)
    arrays = converters.open_checkpoint(golden / "checkpoint").values()
    assert decoded.total() == sum(len(array.chunks()) for array in arrays if array.name.startswith("params.")) > 40
    assert parked
    assert s.contents(out / "tight") == s.contents(out / "roomy")


@pytest.mark.parametrize("seed", range(50))
def test_tilings_are_told_from_gaps_and_overlaps(seed):
    rng = random.Random(seed)
    boxes = list(Box.whole((4, 5)).cut((rng.randint(1, 4), rng.randint(1, 5))))
    for _ in range(rng.randint(0, 2)):
        boxes[rng.randrange(len(boxes))] = Box((rng.randint(0, 3), rng.randint(0, 4)), rng.choice(boxes).shape)
    counts = np.zeros((9, 9), int)
    for box in boxes:
        counts[box.within(Box.whole((9, 9)))] += 1
    assert tile_exactly(boxes, (4, 5)) == ((counts[:4, :5] == 1).all() and counts.sum() == 20)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/memory.max": "600000000", "job/step/memory.max": "max", "cpu.max": "50000 100000"}),
        (
            "4:memory:/job\n3:cpu,cpuacct:/",
            {"memory/memory.limit_in_bytes": "600000000", "cpu/cpu.cfs_quota_us": "9", "cpu/cpu.cfs_period_us": "10"},
        ),
    ],
)
def test_defaults_respect_a_container(membership, files, tmp_path, monkeypatch):
    for name, text in files.items():
        s.write(tmp_path / name, text)
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "MEMBERSHIPS", s.write(tmp_path / "memberships", membership))
    monkeypatch.setattr(machine, "resident_bytes", lambda: 80_000_000)
    budget = MemoryLimit(None, None).budget(Reading(), 0, print)
    assert budget.workers == 1
    assert 200_000_000 < budget.streams + budget.tiles < 450_000_000 - 80_000_000


def test_too_little_memory_is_refused_with_the_amount_that_would_do(out, monkeypatch):
    monkeypatch.setattr(machine, "resident_bytes", lambda: 80_000_000)
    arguments = ["orbax2hf", s.LLAMA_RUN, out, "--mapping=raw", "--max-memory"]
    enough = s.fail(2, [*arguments, "50MB"], "too little").stderr.split("--max-memory ")[1].split()[0]
    s.succeed(*arguments, enough)
