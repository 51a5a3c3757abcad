"""Takes the engine's bytes to the weight files, and hands each file to the destination as soon as it is full."""

import threading
from collections.abc import Sequence

from converters import engine
from converters.core.tensors import File
from converters.engine.non_finite import Watch
from converters.output.base import FileStore
from converters.output.checksums import Span, Written
from converters.output.entries import FileEntry
from converters.output.weight_file import WeightFile
from converters.support.reporting import Advance
from converters.writers import Writer


class FileSink:
    """Tensors are numbered through all the files, in order, for the engine and for `watch` alike."""

    def __init__(
        self,
        files: Sequence[File],
        writer: Writer,
        destination: FileStore,
        with_sha256: bool,
        watch: Watch,
        advance: Advance,
    ) -> None:
        self._destination = destination
        self._with_sha256 = with_sha256
        self._watch = watch
        self._advance = advance
        self._files = [WeightFile(file, writer, destination) for file in files]
        self._places = [(file, position) for file in self._files for position in range(len(file.tensors))]
        self._partly_written: dict[int, Written] = {}
        self._entries: dict[str, FileEntry] = {}
        self._lock = threading.Lock()
        for file in self._files:
            # The engine has no bytes for a file whose tensors are all empty.
            if file.is_full:
                self._finish(file)

    def write(self, tensor_index: int, offsets: Sequence[int], data: memoryview) -> None:
        file, position = self._places[tensor_index]
        self._watch.look_at(tensor_index, data)
        runs = engine.runs(offsets, data)
        spans = [Span.of(offset, run) for offset, run in runs]
        file.write(position, runs)
        self._advance(len(data))
        if self._account_for(tensor_index, spans):
            self._finish(file)

    def _account_for(self, tensor_index: int, spans: Sequence[Span]) -> bool:
        """Notes spans that were written to a tensor. Returns whether they were the last that its file lacked."""
        file, position = self._places[tensor_index]
        with self._lock:
            if tensor_index not in self._partly_written:
                self._partly_written[tensor_index] = Written(file.tensors[position].nbytes)
            written = self._partly_written[tensor_index]
            for span in spans:
                written.add(span)
            crc = written.crc_if_whole()
            if crc is None:
                return False
            del self._partly_written[tensor_index]
            file.mark_filled(position, crc, self._watch.found_in(tensor_index), self._watch.rounding_of(tensor_index))
            return file.is_full

    def _finish(self, file: WeightFile) -> None:
        entry = file.finish(self._with_sha256)
        self._destination.finished(file.name, entry)
        self._entries[file.name] = entry

    def entries(self) -> dict[str, FileEntry]:
        """Each file's entry. This is the last guard that every byte of every tensor was written, and only once."""
        are_all_finished = all(file.is_full and file.name in self._entries for file in self._files)
        if self._partly_written or not are_all_finished:
            raise AssertionError("the plan does not fill every tensor exactly once")
        return self._entries
