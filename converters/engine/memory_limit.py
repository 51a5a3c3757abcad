"""From --max-memory, which bounds the whole process, to the engine's share of it."""

from collections.abc import Callable

from converters.engine import machine
from converters.engine.budget import MIN_BYTES, Budget
from converters.errors import UsageError
from converters.support.text import size_text

DEFAULT_LIMIT = 2_000_000_000
# The rest of a container's memory is for the page cache, which counts against its limit.
_CONTAINER_SHARE = 0.75
# For what the accounts miss: objects made on the way, and memory that allocators hold back.
_SLACK_BYTES, _SLACK_SHARE = 12_000_000, 0.05
# Objects that are made for each tensor after the budget is set: tiles, checksums, the manifest.
_BYTES_PER_TENSOR = 1500
# With a bucket, threads mostly wait, and its client keeps buffers of its own.
_REMOTE_WORKERS, _CLIENT_BYTES = 8, 60_000_000
# Python with this package's libraries.
_BARE_PROCESS = 100_000_000


class MemoryLimit:
    """Made before a conversion's first allocation, to tell its memory from that of a program that calls it."""

    def __init__(self, max_memory: int | None, workers: int | None) -> None:
        self._is_default = max_memory is None
        self._limit = max_memory or min(DEFAULT_LIMIT, int(machine.memory_limit() * _CONTAINER_SHARE))
        self._workers = workers
        self._callers = max(0, machine.resident_bytes() - _BARE_PROCESS)

    def budget(
        self, largest_stream: int, tensors: int, notify: Callable[[str], None], is_remote: bool = False
    ) -> Budget:
        used = machine.resident_bytes() + tensors * _BYTES_PER_TENSOR + _SLACK_BYTES + _CLIENT_BYTES * is_remote
        usable, needed = int(self._limit * (1 - _SLACK_SHARE)), MIN_BYTES + largest_stream
        if self._callers and usable - used < needed:
            used -= self._callers
            if not self._is_default:
                notify(f"This program already held {size_text(self._callers)}, which max_memory does not count.")
        if usable - used < needed:
            raise UsageError(
                f"{size_text(self._limit)} of memory is too little for this checkpoint. "
                f"Give --max-memory {int((used + needed) / (1 - _SLACK_SHARE) / 1e7) + 2}0MB or more."
            )
        workers = self._workers or max(machine.usable_cores(), _REMOTE_WORKERS * is_remote)
        return Budget.of(usable - used, workers, largest_stream)
