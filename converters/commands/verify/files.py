"""Compares the files of an export with its manifest."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from converters.core.boxes import Box, Shape, tile_exactly
from converters.core.dtypes import DType
from converters.engine import non_finite
from converters.engine.non_finite import Findings, NonFinite
from converters.errors import VerificationError
from converters.output import checksums, manifest, names
from converters.output.checksums import Span, as_text
from converters.output.entries import FileEntry
from converters.output.manifest import Manifest
from converters.storage import Blob, Location, Stream
from converters.support import limits
from converters.support.reporting import Advance, Reporter
from converters.support.text import counted, some_names

# Loaders take any file with such a name, whether the export has it or not.
_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".gguf", ".index.json")
# In a bucket, so that the connections stay busy where one file ends and the next begins.
_FILES_AT_ONCE = 3


class Checked(NamedTuple):
    proved: list[str]
    # Found in the bytes themselves, since an older manifest does not record it.
    non_finite: Findings


def check_files(folder: Location, export: Manifest, reporter: Reporter) -> Checked:
    """Reads every file once. Raises VerificationError with all that differs."""
    present = names.listing(folder, export.names)
    strays = sorted(name for name in present.keys() - export.names if name.endswith(_WEIGHT_SUFFIXES))
    problems = [f"{name} is not part of the export, but a loader may take it" for name in strays]
    problems += [f"{name} is missing" for name in sorted(export.names - present.keys())]

    whole = []
    for name, file in export.files.items():
        if name in present and present[name].size != file.size:
            problems.append(f"{name} has {present[name].size:,} bytes, not {file.size:,}")
        elif name in present:
            whole.append(name)

    found: list[tuple[str, frozenset[NonFinite]]] = []
    with reporter.progress(sum(file.size for file in export.files.values())) as advance:
        readings = folder.map(lambda name: _read_file(folder, name, export.files[name], advance), whole, _FILES_AT_ONCE)
        for reading in readings:
            problems += reading.problems
            found += reading.non_finite.items()
    proved = [f"{counted(len(export.files), 'file')} and each tensor in them match the checksums in {manifest.NAME}."]

    if export.has_sums and manifest.SUMS in present:
        manifest_text = (folder / manifest.NAME).read(limits.MANIFEST_BYTES)
        if (folder / manifest.SUMS).read() != export.sums(manifest_text):
            problems.append(f"{manifest.SUMS} does not agree with {manifest.NAME}")
        proved.append(f"every file matches {manifest.SUMS}.")
    if export.ranks:
        problems += _gaps_between_ranks(export)
        proved.append(f"the pieces on {counted(len(export.ranks), 'rank')} cover every tensor, with no gap.")
    if problems:
        raise VerificationError(f"{folder} differs from its manifest. Copy or export it again.", problems)
    return Checked(proved, non_finite.merged(found))


class _Reading(NamedTuple):
    problems: list[str]
    non_finite: Findings


def _read_file(folder: Location, name: str, file: FileEntry, advance: Advance) -> _Reading:
    """Checks each tensor's checksum, and the whole file's."""
    changed, findings = [], {}
    with checksums.opened(Blob(folder / name, 0, file.size)) as stream:
        scanner = _Scanner(stream, bool(file.sha256), advance)
        for tensor_name, tensor in file.tensors_by_offset().items():
            scanner.read_to(tensor.offset)
            stretch = scanner.read_to(tensor.offset + tensor.nbytes, tensor.dtype)
            if stretch.crc32 != tensor.crc32:
                changed.append(tensor_name)
            if stretch.non_finite:
                findings[tensor_name] = stretch.non_finite
        scanner.read_to(file.size)

    problems = []
    if changed:
        problems.append(f"in {name}, the checksum of {some_names(changed)} is wrong")
    elif scanner.crc32 != file.crc32 or scanner.sha256 != file.sha256:
        problems.append(f"{name} has changed, outside its tensors" if file.tensors else f"{name} has changed")
    return _Reading(problems, findings)


class _Stretch(NamedTuple):
    crc32: str
    non_finite: frozenset[NonFinite]


class _Scanner:
    """Reads a file from its start, in stretches that are either one tensor or what lies between two."""

    def __init__(self, stream: Stream, with_sha256: bool, advance: Advance) -> None:
        self._stream = stream
        self._advance = advance
        self._sha256 = hashlib.sha256() if with_sha256 else None
        self._so_far = Span(0, 0, 0)

    def read_to(self, end: int, dtype: DType | None = None) -> _Stretch:
        """Reads on to an offset. With a dtype, the bytes are a tensor's, and are searched for NaN and infinity."""
        start = self._so_far.end
        crc, found = 0, frozenset[NonFinite]()
        for piece in checksums.next_pieces(self._stream, end - start):
            crc = checksums.crc32(piece, crc)
            if self._sha256 is not None:
                self._sha256.update(piece)
            if dtype is not None:
                found |= non_finite.find_in(memoryview(piece), dtype)
            self._advance(len(piece))
        self._so_far = self._so_far.followed_by(Span(start, end - start, crc))
        return _Stretch(as_text(crc), found)

    @property
    def crc32(self) -> str:
        return as_text(self._so_far.crc)

    @property
    def sha256(self) -> str | None:
        return None if self._sha256 is None else self._sha256.hexdigest()


def _gaps_between_ranks(export: Manifest) -> Iterator[str]:
    """What a split export lacks. Its consumers would load an incomplete set without an error."""
    size, ranks = export.origin.tensor_parallel.size, export.ranks
    if len(ranks) != size or not all(0 <= rank < size for rank in ranks):
        yield f"it is split for {size} ranks, but has files for {len(ranks)}"
    pieces: dict[tuple[str, Shape], set[Box]] = defaultdict(set)
    for file in export.files.values():
        for name, tensor in file.tensors.items():
            if tensor.region:
                pieces[name, tensor.region.whole].update(tensor.region.boxes)
    uncovered = [name for (name, whole), boxes in pieces.items() if not tile_exactly(boxes, whole)]
    if uncovered:
        yield f"the pieces do not cover {some_names(uncovered)}"
