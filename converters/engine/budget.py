"""Divides the memory that a run may use."""

import resource
from dataclasses import dataclass
from typing import NamedTuple

MIN_BYTES = 16_000_000
# A task holds the GIL for about as long whatever its size, so blocks are large where memory allows.
_SMALLEST_BLOCK, _USUAL_BLOCK = 1 << 20, 16 << 20
_BLOCK_SHARE, _STREAM_SHARE, _WORKER_SHARE, _SHARED_SHARE = 0.03, 0.15, 0.35, 0.2
# A thread's stack, its kernel's temporaries and what its allocator keeps.
_WORKER_OVERHEAD = 3 << 20
# An encoder holds the codes of a block of float32, and four temporary arrays of the longest row.
_CODES_SHARE, _ENCODER_OVERHEAD = 0.3, 4 << 20
# Each open chunk holds a file. The rest of the process's files are for the output and scratch.
_MOST_FILES, _OPEN_FILE_SHARE = 1024, 0.5


class Reading(NamedTuple):
    """The most memory that reading one array takes."""

    # For one open chunk.
    stream: int = 0
    # For what all its open chunks share.
    shared: int = 0


@dataclass(frozen=True)
class Budget:
    workers: int
    # The size of each worker's own buffer, and so of a slab and of one write.
    block: int
    # For decoders that are part-way through a chunk. One chunk is always let through.
    streams: int
    # For the tiles, which all workers share.
    tiles: int
    open_chunks: int = 128
    # The part of `tiles` that more workers would take.
    spare: int = 0
    # For what the chunks of the open arrays share. One array is always let through.
    shared: int = 0

    @classmethod
    def of(
        cls, available: int, workers: int, largest_stream: int, largest_shared: int = 0, encodes: bool = False
    ) -> "Budget":
        """Sizes the block from the memory alone, and then takes no more workers than the memory can feed."""
        streams = max(int(available * _STREAM_SHARE), largest_stream)
        shared = max(largest_shared, min(int(available * _SHARED_SHARE), (workers + 1) * largest_shared))
        # What the last array shared is kept until the next is opened.
        rest = available - streams - shared - largest_shared
        block = min(_USUAL_BLOCK, max(_SMALLEST_BLOCK, int(rest * _BLOCK_SHARE)))
        per_worker = block + _WORKER_OVERHEAD
        if encodes:
            per_worker += int(block * _CODES_SHARE) + _ENCODER_OVERHEAD
        most_workers = max(1, int(rest * _WORKER_SHARE / per_worker))
        workers = max(1, min(workers, most_workers))
        tiles = rest - workers * per_worker
        spare = (most_workers - workers) * per_worker
        return cls(workers, block, streams, tiles, _most_open_chunks(), spare, shared)

    @property
    def assured_tiles(self) -> int:
        """The memory for tiles with any number of workers. Pieces that are sized from it do not multiply with them."""
        return self.tiles - self.spare

    def chunks_at_once(self, memory_each: int, files_each: int) -> int:
        """How many chunks can be open together. One that holds several files counts as so many."""
        fitting = self.streams // memory_each if memory_each else self.open_chunks
        return max(1, min(fitting, self.open_chunks // files_each))


def _most_open_chunks() -> int:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    files = _MOST_FILES if limit == resource.RLIM_INFINITY else min(limit, _MOST_FILES)
    return int(files * _OPEN_FILE_SHARE)
