"""Divides the memory that a run may use."""

from dataclasses import dataclass

# The smallest block worth a thread of its own.
MIN_BLOCK = 1 << 20
# A worker's blocks: a decoded slab, a tile read back from scratch, and output on its way to the sink.
_BLOCKS_PER_WORKER = 3
_WORKER_SHARE, _STREAM_SHARE = 0.4, 0.15
# A thread's stack, its kernel's temporaries and what its allocator keeps.
_WORKER_OVERHEAD = 3 << 20
MIN_BYTES = 16_000_000


@dataclass(frozen=True)
class Budget:
    workers: int
    # The most bytes in one slab or tile.
    block: int
    # For decoders that are part-way through a chunk. One chunk is always let through.
    streams: int
    # For tiles and the workers' blocks together.
    buffers: int

    @classmethod
    def of(cls, available: int, workers: int, largest_stream: int) -> "Budget":
        """Takes fewer workers than asked for if memory is too short to keep them busy."""
        streams = max(int(available * _STREAM_SHARE), largest_stream)
        for_workers = (available - streams) * _WORKER_SHARE
        workers = max(1, min(workers, int(for_workers // (_BLOCKS_PER_WORKER * MIN_BLOCK + _WORKER_OVERHEAD))))
        block = max(MIN_BLOCK, int(for_workers // (workers * _BLOCKS_PER_WORKER)))
        return cls(workers, block, streams, available - streams - workers * _WORKER_OVERHEAD)

    def for_tiles(self, largest_block: int, output_block: int) -> int:
        return max(0, self.buffers - self.workers * (2 * largest_block + output_block))
