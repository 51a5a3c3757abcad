"""The format of a relay file, and how a task copies its tensors from one."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from converters.commands.cluster.shares import relayed_name
from converters.core.boxes import Box
from converters.core.moves import Move
from converters.core.tensors import File, Tensor
from converters.output.entries import FileEntry, TensorEntry
from converters.sources import Array, Chunk
from converters.storage import Blob, locate
from converters.writers import Placement


class RelayWriter:
    """Lays the tensors end to end. The file needs no header, since its entry says where they are."""

    stem = suffix = ""
    dtypes = ()

    def place(self, file: File) -> Placement:
        *offsets, size = itertools.accumulate((tensor.nbytes for tensor in file.tensors), initial=0)
        return Placement(tuple(offsets), size)

    def frame(self, file: File, checksums: Sequence[int]) -> Iterable[tuple[int, bytes]]:
        return ()


class Relayed(NamedTuple):
    """A finished tensor in a relay file."""

    # The file's path or URL.
    place: str
    entry: TensorEntry

    def as_array(self, name: str) -> Array:
        blob = Blob(locate(self.place), self.entry.offset, self.entry.nbytes)
        chunk = Chunk(Box.whole(self.entry.shape), blob.open, blob.location, blob.stream_memory)
        return Array(name, self.entry.shape, self.entry.dtype, lambda: [chunk])


def copying(file: File, relayed: Mapping[str, Relayed]) -> File:
    """The same file, with each relayed tensor copied from the array of its relayed name."""
    tensors = []
    for tensor in file.tensors:
        name = relayed_name(file, tensor)
        tensors.append(_as_copy_of(name, tensor) if name in relayed else tensor)
    return replace(file, tensors=tuple(tensors))


def with_roundings(file: File, entry: FileEntry, relayed: Mapping[str, Relayed]) -> FileEntry:
    """A file's entry, with what its copied tensors lost when they were quantized on their way into a relay file."""
    tensors = dict(entry.tensors)
    for tensor in file.tensors:
        if original := relayed.get(relayed_name(file, tensor)):
            tensors[tensor.name] = replace(tensors[tensor.name], rounding=original.entry.rounding)
    return replace(entry, tensors=tensors)


def _as_copy_of(array: str, tensor: Tensor) -> Tensor:
    return replace(tensor, moves=(Move.copying(array, tensor.shape),), fills=(), encoded=None)
