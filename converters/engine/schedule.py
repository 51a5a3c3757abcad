"""Decides what each worker does next, and holds the memory accounts."""

import heapq
import threading
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from converters.core.boxes import Box
from converters.engine.budget import Budget
from converters.engine.buffers import Pool, capacity
from converters.engine.tiling import Cursor, Job, Tile
from converters.errors import SourceError

OUTPUT_BLOCK = 4 << 20
# Each open chunk holds a file, and macOS allows a process 256.
_MOST_OPEN_CHUNKS = 160


class Decode(NamedTuple):
    """Decodes a chunk's next slab and hands its pieces to the tiles."""

    job: Job
    cursor: Cursor
    slab: Box
    slab_number: int
    is_last: bool
    pieces: list[tuple[Tile, Box]]


class Write(NamedTuple):
    job: Job
    tile: Tile


class Schedule:
    """Memory is set aside when a task is handed out, so a worker never waits while it holds one."""

    def __init__(self, jobs: Iterator[Job], budget: Budget, largest_block: int) -> None:
        self.error: BaseException | None = None
        self._changed = threading.Condition()
        self._upcoming, self._budget = jobs, budget
        self._pool = Pool(budget.for_tiles(largest_block, min(budget.block, OUTPUT_BLOCK)))
        self._jobs: list[Job] = []
        self._open: set[Cursor] = set()
        self._stream_bytes = 0
        self._complete: deque[Write] = deque()
        self._running = 0
        self._is_short_of_memory = self.is_stopped = False

    def next(self, done: Decode | Write | None) -> Decode | Write | None:
        """Takes back a worker's last task and gives it another, or None at the end."""
        with self._changed:
            if done:
                self._finish(done)
            while not self.is_stopped:
                if task := self._choose():
                    self._running += 1
                    return task
                if not self._running:
                    break
                self._changed.wait()
            self._changed.notify_all()
            return None

    def reserve_scratch(self, task: Decode, tile: Tile, size: int) -> int:
        with self._changed:
            assert tile.region is not None
            tile.parked_slabs.append(task.slab_number)
            tile.parked_bytes += size
            return tile.region + tile.parked_bytes - size

    def stop(self, error: BaseException | None = None) -> None:
        with self._changed:
            self.error, self.is_stopped = self.error or error, True
            self._changed.notify_all()

    def close(self) -> None:
        for cursor in self._open:
            cursor.close()
        for job in self._jobs:
            job.close()

    def require_all_written(self) -> None:
        """Raises if the workers have run out of tasks while a tile is still unwritten."""
        for job in self._jobs:
            if job.unwritten and not job.unfinished:
                raise SourceError(
                    f"The stored chunks of {job.array.name} do not cover it exactly, so part of it has no values. "
                    "Copy or download the checkpoint again."
                )
        not_begun = next(self._upcoming, None)
        if self._jobs or not_begun:
            raise AssertionError("the engine ended with a tile unwritten")

    def _choose(self) -> Decode | Write | None:
        if self._complete:
            return self._complete.popleft()
        self._is_short_of_memory = False
        for job in self._jobs:
            if task := self._claim(job, may_park=False):
                return task
        # A further array would take the memory that an earlier one is waiting for.
        has_room = not self._is_short_of_memory and len(self._jobs) <= self._budget.workers
        if has_room and (fresh := next(self._upcoming, None)):
            self._jobs.append(fresh)
            return self._choose()
        # With nothing running, no memory will come free: go on through the scratch file.
        claims = (self._claim(job, may_park=True) for job in self._jobs if not self._running)
        return next(filter(None, claims), None)

    def _claim(self, job: Job, may_park: bool) -> Decode | None:
        opens = bool(job.unopened) and not (job.resting and job.resting[0] < job.unopened[0])
        if opens and not self._may_open(job.unopened[0]):
            opens, self._is_short_of_memory = False, True
        if not opens and not job.resting:
            return None
        cursor = job.unopened[0] if opens else job.resting[0]
        slab = cursor.slab
        pieces = [(tile, tile.box.overlap(slab)) for tile in job.tiles_in(slab)]
        # A tile that lies wholly in the slab is written from there.
        unplaced = [tile for tile, piece in pieces if not tile.is_placed and piece != tile.box]
        if not may_park and sum(capacity(job.nbytes(tile.box)) for tile in unplaced) > self._pool.available:
            self._is_short_of_memory = True
            return None
        for tile in unplaced:
            if capacity(job.nbytes(tile.box)) <= self._pool.available:
                tile.buffer = self._pool.take(job.nbytes(tile.box))
            else:
                job.park(tile)
        if opens:
            self._open.add(job.unopened.popleft())
            self._stream_bytes += cursor.chunk.memory
        else:
            heapq.heappop(job.resting)
        job.slabs.append(slab)
        return Decode(job, cursor, slab, len(job.slabs) - 1, not cursor.advance(), pieces)

    def _may_open(self, cursor: Cursor) -> bool:
        fits = self._stream_bytes + cursor.chunk.memory <= self._budget.streams
        return not self._open or (fits and len(self._open) < _MOST_OPEN_CHUNKS)

    def _finish(self, task: Decode | Write) -> None:
        job = task.job
        if isinstance(task, Write):
            self._retire(job, task.tile)
        else:
            self._finish_decode(task)
        if not job.unwritten and not job.unfinished:
            self._jobs.remove(job)
            job.close()
        self._running -= 1
        self._changed.notify_all()

    def _finish_decode(self, task: Decode) -> None:
        job = task.job
        for tile, piece in task.pieces:
            tile.missing -= piece.size
            if not tile.is_placed:
                self._retire(job, tile)
            elif not tile.missing:
                self._complete.append(Write(job, tile))
        if task.is_last:
            self._open.remove(task.cursor)
            self._stream_bytes -= task.cursor.chunk.memory
            job.unfinished -= 1
        else:
            heapq.heappush(job.resting, task.cursor)

    def _retire(self, job: Job, tile: Tile) -> None:
        if tile.buffer is not None:
            self._pool.give_back(tile.buffer)
            tile.buffer = None
        job.unwritten -= 1
