"""Writes the engine's bytes to their places in the weight files, and closes each file as soon as it is full."""

import errno
import hashlib
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from converters.core import dtypes
from converters.core.tensors import File, Tensor
from converters.engine import runs
from converters.output.base import Destination, Record
from converters.output.checksums import Runs, as_text, combined, crc32
from converters.storage.local import write_at
from converters.writers import Writer


class _OpenFile:
    def __init__(self, file: File, writer: Writer, folder: Path) -> None:
        self.file, self.path, self.placement = file, folder / file.name, writer.place(file)
        self.checksums = [0] * len(file.tensors)
        self.unfilled = sum(tensor.nbytes > 0 for tensor in file.tensors)
        self.exists, self.creating = False, threading.Lock()
        self.record: Record | None = None


class FileSink:
    """Tensors are numbered through all the files, in order."""

    def __init__(
        self,
        files: Sequence[File],
        writer: Writer,
        destination: Destination,
        sha256: bool,
        advance: Callable[[int], object],
    ) -> None:
        self._writer, self._destination, self._sha256, self._advance = writer, destination, sha256, advance
        self._files = [_OpenFile(file, writer, destination.folder) for file in files]
        self._places = [(file, position) for file in self._files for position in range(len(file.checksums))]
        self._runs: dict[int, Runs] = defaultdict(Runs)
        self._lock = threading.Lock()
        for file in self._files:
            if not file.unfilled:
                self._close(file)

    def write(self, tensor_index: int, offsets: Sequence[int], data: memoryview) -> None:
        file, position = self._places[tensor_index]
        parts, start = runs(offsets, data), file.placement.offsets[position]
        summed = [(offset, len(run), crc32(run)) for offset, run in parts]
        self._write(file, [(start + offset, run) for offset, run in parts])
        self._advance(len(data))
        with self._lock:
            written = self._runs[tensor_index]
            for run in summed:
                written.add(*run)
            if (checksum := written.whole(file.file.tensors[position].nbytes)) is None:
                return
            del self._runs[tensor_index]
            file.checksums[position] = checksum
            file.unfilled -= 1
            is_full = file.unfilled == 0
        if is_full:
            self._close(file)

    def _write(self, file: _OpenFile, parts: Sequence[tuple[int, bytes | memoryview]]) -> None:
        with file.creating:
            if not file.exists:
                self._destination.make_room()
                _create(file.path, file.placement.size)
                file.exists = True
        # Opened for each write, since thousands of files can be unfinished at once.
        descriptor = os.open(file.path, os.O_WRONLY)
        try:
            for offset, data in parts:
                write_at(descriptor, data, offset)
        finally:
            os.close(descriptor)

    def _close(self, file: _OpenFile) -> None:
        frame = list(self._writer.frame(file.file, file.checksums))
        self._write(file, frame)
        tensors = list(zip(file.file.tensors, file.placement.offsets, file.checksums, strict=True))
        parts = [(at, len(data), crc32(data)) for at, data in frame] + [(at, t.nbytes, crc) for t, at, crc in tensors]
        record: Record = {"size": file.placement.size, "crc32": as_text(combined(part[1:] for part in sorted(parts)))}
        if self._sha256:
            with file.path.open("rb") as written:
                record["sha256"] = hashlib.file_digest(written, "sha256").hexdigest()
        record |= {} if file.file.rank is None else {"rank": file.file.rank}
        record["tensors"] = {tensor.name: _tensor_record(tensor, offset, crc) for tensor, offset, crc in tensors}
        self._destination.finished(file.file.name, record)
        file.record = record

    def records(self) -> dict[str, Record]:
        """The last guard: every byte of every tensor was written, and only once."""
        records = {file.file.name: file.record for file in self._files if file.record and not file.unfilled}
        if self._runs or len(records) < len(self._files):
            raise AssertionError("the plan does not fill every tensor exactly once")
        return records


def _create(path: Path, size: int) -> None:
    with path.open("xb") as file:
        # Reserving the space finds a full disk early, and makes the writes faster.
        if hasattr(os, "posix_fallocate"):
            try:
                os.posix_fallocate(file.fileno(), 0, size)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                    raise


def _tensor_record(tensor: Tensor, offset: int, crc: int) -> Record:
    record = {"dtype": dtypes.name(tensor.dtype), "shape": tensor.shape, "offset": offset, "crc32": as_text(crc)}
    return record | ({"whole_shape": tensor.region.whole, "pieces": tensor.region.boxes} if tensor.region else {})
