"""One weight file on the local disk, while its tensors arrive in any order."""

import errno
import hashlib
import os
import threading
from collections.abc import Iterable
from pathlib import Path

from converters.core.tensors import File
from converters.encodings.base import Rounding
from converters.engine.non_finite import NonFinite
from converters.output.base import FileStore
from converters.output.checksums import Span, as_text, combined
from converters.output.entries import FileEntry, TensorEntry
from converters.storage.local import write_at
from converters.writers import Writer


class WeightFile:
    """A tensor goes by its position in the file's list."""

    def __init__(self, file: File, writer: Writer, destination: FileStore) -> None:
        self.name = file.name
        self.tensors = file.tensors
        self._file = file
        self._writer = writer
        self._destination = destination
        self._path = destination.folder / file.name
        self._placement = writer.place(file)
        self._crcs = [0] * len(file.tensors)
        self._non_finite = [frozenset[NonFinite]()] * len(file.tensors)
        self._roundings: list[Rounding | None] = [None] * len(file.tensors)
        self._unfilled = sum(tensor.nbytes > 0 for tensor in file.tensors)
        self._exists = False
        self._creating = threading.Lock()

    @property
    def is_full(self) -> bool:
        return self._unfilled == 0

    def write(self, position: int, runs: Iterable[tuple[int, memoryview]]) -> None:
        """Writes runs of bytes at their offsets in a tensor. Any thread may call this."""
        start = self._placement.offsets[position]
        self._write_at((start + offset, data) for offset, data in runs)

    def mark_filled(self, position: int, crc: int, non_finite: frozenset[NonFinite], rounding: Rounding | None) -> None:
        """Notes that a tensor has all its bytes. The caller holds a lock."""
        self._crcs[position] = crc
        self._non_finite[position] = non_finite
        self._roundings[position] = rounding
        self._unfilled -= 1

    def finish(self, with_sha256: bool) -> FileEntry:
        """Writes what surrounds the tensors, and describes the file. That comes last, as it may hold their CRCs."""
        frame = list(self._writer.frame(self._file, self._crcs))
        self._write_at(frame)
        spans = [Span.of(offset, data) for offset, data in frame]
        tensors = {}
        for position, tensor in enumerate(self.tensors):
            offset, crc = self._placement.offsets[position], self._crcs[position]
            spans.append(Span(offset, tensor.nbytes, crc))
            non_finite, rounding = self._non_finite[position], self._roundings[position]
            tensors[tensor.name] = TensorEntry(
                tensor.dtype, tensor.shape, offset, as_text(crc), tensor.region, non_finite, rounding
            )
        return FileEntry(
            size=self._placement.size,
            crc32=as_text(combined(spans)),
            sha256=_sha256(self._path) if with_sha256 else None,
            rank=self._file.rank,
            tensors=tensors,
        )

    def _write_at(self, runs: Iterable[tuple[int, bytes | memoryview]]) -> None:
        with self._creating:
            if not self._exists:
                self._destination.make_room()
                _create(self._path, self._placement.size)
                self._exists = True
        # Opened for each write, since thousands of files can be unfinished at once.
        descriptor = os.open(self._path, os.O_WRONLY)
        try:
            for offset, data in runs:
                write_at(descriptor, data, offset)
        finally:
            os.close(descriptor)


def _create(path: Path, size: int) -> None:
    """Makes a file and reserves its space, which finds a full disk early and makes the writes faster."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        if hasattr(os, "posix_fallocate"):
            try:
                os.posix_fallocate(file.fileno(), 0, size)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                    raise


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
