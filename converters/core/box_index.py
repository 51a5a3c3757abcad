"""Finds which of many boxes meet another."""

from collections.abc import Iterable

import numpy as np

from converters.core.boxes import Box


class BoxIndex:
    """Holds the boxes as columns of numbers, which are small and quick to search."""

    def __init__(self, boxes: Iterable[Box], count: int, rank: int) -> None:
        numbers = np.fromiter((number for box in boxes for number in (*box.start, *box.shape)), np.int64)
        columns = numbers.reshape(count, 2 * rank).T
        self._starts = columns[:rank].copy()
        self._stops = self._starts + columns[rank:]

    def meeting(self, box: Box) -> list[int]:
        """The positions, in order, of the boxes that share an element with this one."""
        start = np.array(box.start, np.int64)[:, None]
        stop = start + np.array(box.shape, np.int64)[:, None]
        meets = (self._starts < stop) & (start < self._stops)
        return np.flatnonzero(meets.all(axis=0)).tolist()
