"""From --max-memory, which bounds the whole process, to the engine's share of it."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from converters.engine.budget import MIN_BYTES, Budget, Reading
from converters.errors import UsageError
from converters.support import machine, memory
from converters.support.text import size_text

DEFAULT_LIMIT = 2_000_000_000
# The rest of a container's memory is for the page cache, which counts against its limit.
_CONTAINER_SHARE = 0.75
# For what the accounts miss: objects made on the way, and memory that allocators hold back.
_SLACK_BYTES, _SLACK_SHARE = 12_000_000, 0.05
# Objects that are made for each tensor after the budget is set: tiles, checksums, the manifest.
_BYTES_PER_TENSOR = 1500
# With a bucket, threads mostly wait, each for one small chunk, and its client keeps buffers of its own.
_REMOTE_WORKERS, _CLIENT_BYTES = 24, 60_000_000
# What chunks share is held for the open array and for the one before, and streams get a share of that memory too.
_SHARED_COPIES = 2.5
# Python with this package's libraries.
_BARE_PROCESS = 100_000_000


class MemoryLimit:
    """Made before a conversion's first allocation, to tell its memory from that of a program that calls it."""

    def __init__(self, max_memory: int | None, workers: int | None) -> None:
        self._is_default = max_memory is None
        self._limit = max_memory or min(DEFAULT_LIMIT, int(machine.memory_limit() * _CONTAINER_SHARE))
        self._workers = workers
        self._held_by_caller = max(0, machine.resident_bytes() - _BARE_PROCESS)

    @property
    def nbytes(self) -> int:
        return self._limit

    def planning(self) -> AbstractContextManager[None]:
        """Inside, metadata and plans that would pass the limit are refused before they are built."""

        def refusal(resident: int) -> UsageError:
            return self._too_little(resident - self._held_by_caller + _SLACK_BYTES + MIN_BYTES)

        return memory.at_most(int(self._limit * (1 - _SLACK_SHARE)) + self._held_by_caller, refusal)

    def budget(
        self,
        reading: Reading,
        tensors: int,
        notify: Callable[[str], None],
        is_remote: bool = False,
        reserved: int = 0,
        encodes: bool = False,
    ) -> Budget:
        """What the engine may use: the limit, less what the process holds now and will need beside the engine.

        `reserved` is what the sink will need. `encodes` says whether the workers quantize tensors too.
        """
        usable = int(self._limit * (1 - _SLACK_SHARE))
        needed = MIN_BYTES + reading.stream + int(_SHARED_COPIES * reading.shared)
        used = machine.resident_bytes() + tensors * _BYTES_PER_TENSOR + _SLACK_BYTES + reserved
        if is_remote:
            used += _CLIENT_BYTES
        if self._held_by_caller and used + needed > usable:
            # A notebook may hold more than the whole limit. The limit then bounds what the conversion adds.
            used -= self._held_by_caller
            if not self._is_default:
                notify(f"This program already held {size_text(self._held_by_caller)}, which max_memory does not count.")
        if used + needed > usable:
            raise self._too_little(used + needed)
        return Budget.of(usable - used, self._worker_count(is_remote), reading.stream, reading.shared, encodes)

    def _too_little(self, needed: int) -> UsageError:
        return UsageError(
            f"{size_text(self._limit)} of memory is too little for this checkpoint. "
            f"Give --max-memory {_megabytes_for(needed)}MB or more."
        )

    def _worker_count(self, is_remote: bool) -> int:
        if self._workers:
            return self._workers
        cores = machine.usable_cores()
        return max(cores, _REMOTE_WORKERS) if is_remote else cores


def _megabytes_for(nbytes: int) -> int:
    """A round limit under which this much is usable, with 10 to 20 MB to spare since no two runs are quite alike."""
    megabytes = nbytes / (1 - _SLACK_SHARE) / 1e6
    return (int(megabytes / 10) + 2) * 10
