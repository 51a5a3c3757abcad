"""Moves every stored byte once, within a memory budget.

Each array is read in its own order, as slabs of its chunks, and cut into tiles whose elements land in long runs of
the output. A tile gathers its pieces in memory, or in a scratch file when memory is short, and is then written.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from converters.core.tensors import Tensor
from converters.engine.budget import Budget
from converters.engine.schedule import Schedule
from converters.engine.sink import Sink, runs
from converters.engine.tiling import Delivery, Job, block_bytes
from converters.engine.worker import Worker
from converters.sources import Array

__all__ = ["Budget", "Sink", "run", "runs"]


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
