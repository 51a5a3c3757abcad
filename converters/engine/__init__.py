"""Moves every stored byte once, within a memory budget.

Each array is decoded in its own order into tiles, and a full tile is written to the output in long runs. If no tile
that fits in memory would give long runs, the array passes through scratch files first.
"""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from converters.core.tensors import Tensor, arrays_read_by
from converters.engine.budget import Budget
from converters.engine.buffers import CACHE_LINE, Arena, allocate
from converters.engine.decoding import decoding_lanes
from converters.engine.deliveries import Deliveries, by_array
from converters.engine.encoding import Encoder, OnRounding, as_floats, encodes
from converters.engine.in_memory import InMemory
from converters.engine.routes import choose_route, fits_whole
from converters.engine.schedule import Schedule
from converters.engine.scratch import Scratch
from converters.engine.sink import Sink, runs
from converters.engine.tasks import Barrier, Lane, Tools
from converters.engine.weaving import woven
from converters.engine.workers import work_through
from converters.engine.writing import write_fill, write_tasks
from converters.sources import Array

__all__ = ["Budget", "InMemory", "ScratchBytes", "Sink", "encodes", "run", "runs", "scratch_bytes"]


class ScratchBytes(NamedTuple):
    """Upper bounds on a run's use of scratch files."""

    total: int
    at_once: int


def scratch_bytes(tensors: Sequence[Tensor], arrays: Mapping[str, Array], budget: Budget) -> ScratchBytes:
    """What `run` would write to scratch files, from metadata alone. One array at a time passes through them."""
    tensors, arrays = woven(list(map(as_floats, tensors)), arrays)
    # With very many arrays, this is far quicker than to find out what the tensors want from each.
    if all(array.nbytes <= budget.tiles for array in arrays.values()):
        return ScratchBytes(total=0, at_once=0)
    sizes = []
    for deliveries in _deliveries(tensors, arrays):
        if not fits_whole(deliveries, budget):
            sections = choose_route(deliveries, budget).sections(deliveries)
            sizes.append(sum(map(deliveries.nbytes, sections)))
    return ScratchBytes(total=sum(sizes), at_once=max(sizes, default=0))


def run(
    tensors: Sequence[Tensor],
    arrays: Mapping[str, Array],
    sink: Sink,
    budget: Budget,
    scratch: Path | None = None,
    on_interrupt: Callable[[], None] = lambda: None,
    on_rounding: OnRounding = lambda tensor_index, rounding: None,
) -> None:
    """Gives the sink every byte of the tensors, from several threads and in no fixed order, or raises."""
    if encodes(tensors):
        sink = encoder = Encoder(tensors, sink, on_rounding)
        tensors = encoder.tensors
    tensors, arrays = woven(tensors, arrays)
    _write_fills(tensors, sink, budget)
    names = arrays_read_by(tensors)
    all_at_once = sum(arrays[name].nbytes + CACHE_LINE for name in names)
    arena = Arena(min(budget.tiles, all_at_once))
    lanes = _lanes(_deliveries(tensors, arrays), sink, budget, scratch)
    # Each worker multiplies its own blocks, and BLAS's threads would only get in their way.
    is_computed = any(arrays[name].is_computed for name in names)
    with threadpool_limits(1, "blas") if is_computed else nullcontext(), closing(lanes):
        work_through(Schedule(lanes, budget, arena), budget, on_interrupt)


def _deliveries(tensors: Sequence[Tensor], arrays: Mapping[str, Array]) -> Iterator[Deliveries]:
    for name, deliveries in by_array(tensors).items():
        if arrays[name].nbytes:
            yield Deliveries(arrays[name], deliveries)


def _write_fills(tensors: Sequence[Tensor], sink: Sink, budget: Budget) -> None:
    tools = Tools(allocate(budget.block), is_stopped=lambda: False)
    for index, tensor in enumerate(tensors):
        for fill in tensor.fills:
            write_fill(sink, index, tensor, fill, tools)


def _lanes(
    all_deliveries: Iterator[Deliveries], sink: Sink, budget: Budget, scratch_folder: Path | None
) -> Generator[Lane | Barrier, None, None]:
    """All the work, array by array. It is made as the schedule asks for it."""
    for deliveries in all_deliveries:
        route = choose_route(deliveries, budget)
        to_output = partial(write_tasks, deliveries, sink, budget.block)
        sections = list(route.sections(deliveries))
        if not sections:
            yield from decoding_lanes(deliveries, route, budget, to_output)
            continue
        with ExitStack() as files:
            scratch = Scratch(deliveries, sections, budget, scratch_folder, files)
            yield from decoding_lanes(deliveries, route, budget, scratch.park_tasks)
            yield Barrier()
            yield from scratch.lanes(to_output)
            yield Barrier()
