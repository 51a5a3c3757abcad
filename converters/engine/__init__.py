"""Moves every stored byte once, within a memory budget.

Each array is read in its own order, as slabs of its chunks, and cut into tiles whose elements land in long runs of
the output. A tile gathers its pieces in memory, or in a scratch file when memory is short, and is then written.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from converters.core.tensors import Tensor
from converters.engine.budget import Budget
from converters.engine.schedule import Schedule
from converters.engine.sink import Sink, runs
from converters.engine.tiling import Delivery, Job, block_bytes
from converters.engine.worker import Worker
from converters.sources import Array

__all__ = ["Budget", "ScratchBytes", "Sink", "run", "runs", "scratch_bytes"]


class ScratchBytes(NamedTuple):
    """Upper bounds on a run's use of scratch files."""

    total: int
    at_once: int


def scratch_bytes(tensors: Sequence[Tensor], arrays: Mapping[str, Array], budget: Budget) -> ScratchBytes:
    """What `run` would write to scratch files, from metadata alone."""
    sizes: dict[str, int] = {}
    for tensor in tensors:
        for move in tensor.moves:
            array = arrays[move.array]
            size = array.nbytes // array.dtype.itemsize * min(array.dtype.itemsize, tensor.dtype.itemsize)
            sizes[move.array] = max(size, sizes.get(move.array, 0))
    parked = [size for size in sizes.values() if size > budget.for_tiles(budget.block, budget.block)]
    return ScratchBytes(total=sum(parked), at_once=max(parked, default=0))


def run(
    tensors: Sequence[Tensor],
    arrays: Mapping[str, Array],
    sink: Sink,
    budget: Budget,
    scratch: Path | None = None,
    on_interrupt: Callable[[], None] = lambda: None,
) -> None:
    """Gives the sink every byte of the tensors, from several threads and in no fixed order, or raises."""
    deliveries: dict[str, list[Delivery]] = {}
    for index, tensor in enumerate(tensors):
        for move in tensor.moves:
            deliveries.setdefault(move.array, []).append(Delivery(index, tensor, move))
    blocks = {name: min(block_bytes(arrays[name]), budget.block) for name in deliveries}
    largest = max(blocks.values(), default=0)
    schedule = Schedule(
        (Job(arrays[name], parts, blocks[name], scratch) for name, parts in deliveries.items()), budget, largest
    )
    workers = [Worker(schedule, sink, largest, budget.block) for _ in range(budget.workers)]
    for index, tensor in enumerate(tensors):
        for fill in tensor.fills:
            workers[0].write_fill(index, tensor, fill)

    # Events, because a Thread.join that Ctrl-C has interrupted may no longer wait.
    running: list[threading.Event] = []
    try:
        for worker in workers:
            threading.Thread(target=worker.work, name="ckpt-convert", daemon=True).start()
            running.append(worker.ended)
        for ended in running:
            while not ended.wait(0.1):
                pass
    except BaseException:
        schedule.stop()
        on_interrupt()  # Frees the workers that are waiting in the sink.
        raise
    finally:
        for ended in running:
            ended.wait()
        schedule.close()
    if schedule.error:
        raise schedule.error
    schedule.require_all_written()
