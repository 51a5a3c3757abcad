"""Decides what each worker does next, and holds the memory accounts."""

import math
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from converters.core.dtypes import Values
from converters.engine.budget import Budget
from converters.engine.buffers import Arena, shaped
from converters.engine.tasks import Barrier, Lane, Task, Tile


@dataclass(slots=True, eq=False)
class HeldTile:
    """A tile from when it is given memory until it has been drained."""

    tile: Tile
    lane: Lane
    place: range
    values: Values
    is_gathered: bool = False
    next_task: Task | None = None
    running: int = 0


class Assignment(NamedTuple):
    task: Task
    held: HeldTile


class _Waiting(NamedTuple):
    """A lane's next tile, which has no memory yet."""

    lane: Lane
    tile: Tile


class Schedule:
    """Memory is set aside before a task is handed out, so a worker never waits while it holds one.

    A tile that has memory needs nothing more to be gathered and drained, so the run cannot stall. Tiles are begun only
    for workers that would be idle, so a few workers use little of a large budget.
    """

    def __init__(self, lanes: Iterator[Lane | Barrier], budget: Budget, arena: Arena) -> None:
        self.error: BaseException | None = None
        self._is_stopped = False
        self._budget = budget
        self._arena = arena
        self._upcoming = lanes
        self._next_lane: Lane | Barrier | None = Barrier()
        self._open_lanes: list[Lane] = []
        self._waiting: deque[_Waiting] = deque()
        # The tiles that have tasks left to hand out.
        self._gathering: list[HeldTile] = []
        self._draining: deque[HeldTile] = deque()
        self._held_count = 0
        self._wake = threading.Condition()
        self._idle_workers = 0
        # One for each idle worker that has been woken.
        self._ready: deque[Assignment] = deque()

    def next(self, done: Assignment | None) -> Assignment | None:
        """Takes back a worker's last task and gives it another, or None at the end."""
        with self._wake:
            try:
                if done:
                    done.held.running -= 1
                    self._advance(done.held)
                return self._wait_for_task()
            except BaseException as error:
                # Before the lock is let go, since tasks that could not be made would look as if they were done.
                self.stop(error)
                return None

    def stop(self, error: BaseException | None = None) -> None:
        with self._wake:
            self.error = self.error or error
            self._is_stopped = True
            self._wake.notify_all()

    def is_stopped(self) -> bool:
        return self._is_stopped

    def close(self) -> None:
        for lane in self._open_lanes:
            lane.close()

    def _wait_for_task(self) -> Assignment | None:
        while not self._is_stopped:
            assignment = self._ready.popleft() if self._ready else self._choose()
            if assignment:
                self._wake_others()
                return assignment
            if self._held_count:
                self._idle_workers += 1
                self._wake.wait()
                self._idle_workers -= 1
            elif self._waiting or self._next_lane:
                raise AssertionError("the engine ended with a tile unwritten")
            else:
                self.stop()
        return None

    def _wake_others(self) -> None:
        """Wakes only as many workers as there are tasks for."""
        while len(self._ready) < self._idle_workers and (assignment := self._choose()):
            self._ready.append(assignment)
            self._wake.notify()

    def _choose(self) -> Assignment | None:
        while True:
            for held in self._gathering:
                if held.running < held.lane.width:
                    return self._hand_out(held)
            # One worker at a time can decode a chunk, so lanes keep a tile ahead of the draining, which any can share.
            if len(self._draining) <= len(self._open_lanes) and self._begin_tile():
                continue
            if self._draining:
                return self._hand_out(self._draining[0])
            if not self._open_lane():
                return None

    def _hand_out(self, held: HeldTile) -> Assignment:
        assert held.next_task
        assignment = Assignment(held.next_task, held)
        held.running += 1
        held.next_task = next(held.tile.drain if held.is_gathered else held.tile.gather, None)
        if held.next_task is None:
            (self._draining if held.is_gathered else self._gathering).remove(held)
        return assignment

    def _begin_tile(self) -> bool:
        """Gives memory to the tile that has waited longest, if there is room."""
        if not self._waiting:
            return False
        lane, tile = self._waiting[0]
        place = self._arena.take(math.prod(tile.shape) * tile.dtype.itemsize)
        if place is None:
            return False
        self._waiting.popleft()
        held = HeldTile(tile, lane, place, shaped(self._arena.buffer[place.start :], tile.shape, tile.dtype))
        self._held_count += 1
        held.next_task = next(tile.gather, None)
        if held.next_task:
            self._gathering.append(held)
        self._advance(held)
        return True

    def _advance(self, held: HeldTile) -> None:
        """Takes a tile whose tasks have all ended from gathering to draining, and from there out of memory."""
        if held.running or held.next_task:
            return
        if not held.is_gathered:
            held.is_gathered = True
            self._queue_next_tile(held.lane)
            held.next_task = next(held.tile.drain, None)
        if held.next_task:
            self._draining.append(held)
        else:
            self._arena.give_back(held.place)
            self._held_count -= 1

    def _queue_next_tile(self, lane: Lane) -> None:
        tile = next(lane.tiles, None)
        if tile:
            self._waiting.append(_Waiting(lane, tile))
        else:
            self._open_lanes.remove(lane)

    def _open_lane(self) -> bool:
        """Takes the next lane or passes the next barrier, if it may."""
        lane = self._next_lane
        # A further lane would take the memory that a tile is waiting for.
        if lane is None or self._waiting:
            return False
        if isinstance(lane, Barrier):
            if self._held_count:
                return False
        elif self._has_streams_for(lane):
            self._open_lanes.append(lane)
            self._queue_next_tile(lane)
        else:
            return False
        self._next_lane = next(self._upcoming, None)
        return True

    def _has_streams_for(self, lane: Lane) -> bool:
        if not self._open_lanes:
            return True
        lanes = [*self._open_lanes, lane]
        shared = {lane.shared for lane in lanes if lane.shared}
        return (
            sum(lane.stream_bytes for lane in lanes) <= self._budget.streams
            and sum(lane.open_chunks for lane in lanes) <= self._budget.open_chunks
            and sum(each.nbytes for each in shared) <= self._budget.shared
        )
