"""Where the engine delivers its bytes."""

from collections.abc import Sequence
from typing import Protocol


class Sink(Protocol):
    def write(self, tensor_index: int, offsets: Sequence[int], data: memoryview) -> None:
        """Takes runs of equal length, end to end in `data`, each for a byte offset in the tensor."""


def runs(offsets: Sequence[int], data: memoryview) -> list[tuple[int, memoryview]]:
    """What a sink is given, as each run with its offset."""
    size = len(data) // len(offsets)
    return [(offset, data[position * size : (position + 1) * size]) for position, offset in enumerate(offsets)]
