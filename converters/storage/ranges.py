"""Reads a run of bytes in a bucket as ranges, which are fetched side by side and ahead of their reader."""

import os
import threading
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import contextmanager

from converters.storage.client import Client
from converters.storage.tasks import Task

RANGE = 2 << 20
# Each stream may fetch this many ranges ahead, which its own memory account covers.
_OWN_RANGES = 2
# The streams of a process share this many more, so that even a single one keeps many connections busy.
_SHARED_RANGES = 24


def stream_memory(size: int) -> int:
    """A stream's own ranges and the one that is being read, with room for the copy that is made as one arrives."""
    return min(2 * size, (_OWN_RANGES + 2) * RANGE)


class _Shares:
    """Divides the shared ranges evenly among the streams that are long enough to want any."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._held: dict[object, int] = {}
        # The garbage collector may close a stream while this is held.
        self._lock = threading.RLock()

    @contextmanager
    def member(self) -> Iterator[object]:
        """Gives a stream its token for `allowance`, and takes its ranges back at the end."""
        token = object()
        try:
            yield token
        finally:
            with self._lock:
                self._held.pop(token, None)

    def allowance(self, token: object, fetching: int, wanted: int) -> int:
        """How many ranges a stream may have ahead now, given that it has `fetching` and could use `wanted`."""
        with self._lock:
            self._held.pop(token, None)
            if wanted <= _OWN_RANGES:
                return wanted
            free = _SHARED_RANGES - sum(self._held.values())
            fair = _SHARED_RANGES // (len(self._held) + 1)
            allowed = max(fetching, min(wanted, _OWN_RANGES + min(free, fair)))
            self._held[token] = allowed - _OWN_RANGES
            return allowed


_shares = _Shares()
os.register_at_fork(after_in_child=_shares.reset)


def read(client: Client, key: str, offset: int, size: int) -> Generator[bytes, None, None]:
    """The ranges' bytes, in order. Closing the generator cancels those that are still on their way."""
    end = offset + size
    starts = range(offset, end, RANGE)
    ahead: deque[Task[bytes]] = deque()
    with _shares.member() as token:
        try:
            for number, start in enumerate(starts):
                allowed = _shares.allowance(token, fetching=len(ahead), wanted=len(starts) - number)
                for later in starts[number + len(ahead) : number + allowed]:
                    ahead.append(client.start_reading(key, later, min(RANGE, end - later)))
                data = ahead.popleft().result()
                if len(data) != min(RANGE, end - start):
                    raise OSError("the service sent other bytes than were asked for")
                yield data
        finally:
            for task in ahead:
                task.cancel()
