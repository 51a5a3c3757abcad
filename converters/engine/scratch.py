"""Transposes an array that is too large for memory, through files.

The array arrives as bands, which are tiles that suit its chunks. It leaves as sections, which are tiles that suit the
output. Each section has a region of a file, to which every band that meets it appends a piece.
"""

import os
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from converters.core.box_index import BoxIndex
from converters.core.boxes import Box
from converters.core.dtypes import Values, as_bytes
from converters.engine.budget import Budget
from converters.engine.buffers import shaped
from converters.engine.decoding import Drain
from converters.engine.deliveries import Deliveries
from converters.engine.tasks import Lane, Task, Tile, Tools, slabs
from converters.storage.local import write_at

# File systems let one thread at a time write to a file.
_MOST_FILES = 16


@dataclass(slots=True)
class _Section:
    box: Box
    descriptor: int
    # Where its region starts in the file, and where the next piece goes.
    start: int
    end: int


class Scratch:
    """The files have no names, so even a killed run leaves nothing. They are closed with `files`."""

    def __init__(
        self, deliveries: Deliveries, sections: Sequence[Box], budget: Budget, folder: Path | None, files: ExitStack
    ) -> None:
        self._deliveries = deliveries
        self._budget = budget
        self._sections: list[_Section] = []
        per_file = -(-len(sections) // _MOST_FILES)
        for first in range(0, len(sections), per_file):
            file = files.enter_context(tempfile.TemporaryFile(dir=folder, buffering=0))  # noqa: SIM115
            start = 0
            for box in sections[first : first + per_file]:
                self._sections.append(_Section(box, file.fileno(), start, end=start))
                start += deliveries.nbytes(box)
        self._section_index = BoxIndex(sections, len(sections), len(deliveries.array.shape))
        # In the order of their pieces in every region, so nothing needs to be kept for each piece.
        self._bands: list[Box] = []
        self._lock = threading.Lock()

    def park_tasks(self, band: Box) -> Iterator[Task]:
        if band.size:
            yield partial(self._park, band)

    def lanes(self, drain: Drain) -> Iterator[Lane]:
        """One lane for each section. Every band must have been parked."""
        deliveries = self._deliveries
        band_index = BoxIndex(self._bands, len(self._bands), len(deliveries.array.shape))
        for section in self._sections:
            bands = [self._bands[position] for position in band_index.meeting(section.box)]
            gather = self._read_tasks(section, bands)
            tile = Tile(deliveries.array.name, section.box.shape, deliveries.dtype, gather, drain(section.box))
            yield Lane(iter([tile]), width=self._budget.workers)

    def _park(self, band: Box, tools: Tools, values: Values) -> None:
        sections = [self._sections[position] for position in self._section_index.meeting(band)]
        pieces = [band.overlap(section.box) for section in sections]
        offsets = []
        with self._lock:
            self._bands.append(band)
            for section, piece in zip(sections, pieces, strict=True):
                offsets.append(section.end)
                section.end += self._deliveries.nbytes(piece)
        for section, piece, offset in zip(sections, pieces, offsets, strict=True):
            for slab in slabs(piece, values.dtype, self._budget.block):
                packed = shaped(tools.buffer, slab.shape, values.dtype)
                tools.kernel.transfer(packed, values[slab.within(band)])
                write_at(section.descriptor, as_bytes(packed), offset)
                offset += packed.nbytes

    def _read_tasks(self, section: _Section, bands: Sequence[Box]) -> Iterator[Task]:
        """Each task reads as many neighbouring slabs as fit in a block."""
        deliveries, block = self._deliveries, self._budget.block
        batch: list[Box] = []
        offset, size = section.start, 0
        for band in bands:
            for slab in slabs(band.overlap(section.box), deliveries.dtype, block):
                if size + deliveries.nbytes(slab) > block:
                    yield partial(_read, section, batch, offset, size)
                    batch, offset, size = [], offset + size, 0
                batch.append(slab)
                size += deliveries.nbytes(slab)
        yield partial(_read, section, batch, offset, size)


def _read(section: _Section, batch: Sequence[Box], offset: int, size: int, tools: Tools, values: Values) -> None:
    unused = tools.buffer[:size]
    if os.preadv(section.descriptor, [unused.data], offset) != size:
        raise OSError("the scratch file is cut short")
    for slab in batch:
        packed = shaped(unused, slab.shape, values.dtype)
        tools.kernel.transfer(values[slab.within(section.box)], packed)
        unused = unused[packed.nbytes :]
