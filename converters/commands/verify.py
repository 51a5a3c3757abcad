"""Checks an export, and says exactly what that proved."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from converters import engine
from converters.commands.logits import compare_logits
from converters.core.boxes import Box, tile_exactly
from converters.engine.memory_limit import MemoryLimit
from converters.errors import UsageError, VerificationError
from converters.output import checksums, manifest
from converters.output.base import writing
from converters.output.manifest import FileEntry, Manifest
from converters.output.origin import Origin
from converters.planning.model_files import CONFIG
from converters.planning.options import Options, PathLike
from converters.planning.replanning import plan_again
from converters.planning.survey import survey
from converters.storage import Blob, Location, locate
from converters.support import limits
from converters.support.reporting import Advance, Reporter
from converters.support.text import counted, fold_names, printable, some
from converters.support.untrusted import parsing

# Loaders take any file with such a name, whether the export has it or not.
_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".index.json")


@dataclass(frozen=True)
class Verification:
    """What converters.verify returns."""

    proved: tuple[str, ...]
    not_checked: tuple[str, ...]

    def as_dict(self) -> dict[str, Any]:
        return {"proved": list(self.proved), "not_checked": list(self.not_checked)}

    def __str__(self) -> str:
        lines = [*(f"Proved: {text}" for text in self.proved), *(f"Not checked: {text}" for text in self.not_checked)]
        return printable("\n".join(lines))


def verify(
    dst: PathLike,
    *,
    source: PathLike | None = None,
    logits: PathLike | None = None,
    tolerance: float | None = None,
    max_memory: int | str | None = None,
    workers: int | None = None,
    quiet: bool = True,
) -> Verification:
    """Checks an export against its manifest, and against its source and logits if given. Raises VerificationError."""
    options = Options.parse({"max_memory": max_memory, "workers": workers, "tolerance": tolerance}, "verify")
    tolerance = options.tolerance
    if tolerance is not None and (logits is None or not tolerance >= 0):
        raise UsageError("--tolerance takes a number from 0 up, and needs --logits.")
    memory_limit, reporter, folder = MemoryLimit(options.max_memory, options.workers), Reporter(quiet), locate(dst)
    record = manifest.read(folder)
    with parsing(folder / manifest.NAME):
        proved, not_checked = _check_files(folder, record, reporter), []
    if source is None:
        not_checked.append("that the tensors are those of the source (--source SRC).")
    else:
        proved.append(_compare_with_source(folder, record, locate(source), memory_limit, reporter))
    if logits is None:
        not_checked.append("that the model computes what the training code does (--logits FILE.npz).")
    else:
        proved.append(compare_logits(folder, record, logits, tolerance))
    return Verification(tuple(proved), tuple(not_checked))


def _check_files(folder: Location, record: Manifest, reporter: Reporter) -> list[str]:
    entries = folder.entries()
    strays = [name for name in entries.keys() - record.names if name.endswith(_WEIGHT_SUFFIXES)]
    problems = [f"{name} is not part of the export, but a loader may take it" for name in sorted(strays)]
    problems += [f"{name} is missing" for name in sorted(record.names - entries.keys())]
    with reporter.progress(sum(file.size for file in record.files.values())) as advance:
        for name, file in record.files.items():
            if name in entries and entries[name].size != file.size:
                problems.append(f"{name} has {entries[name].size:,} bytes, not {file.size:,}")
            elif name in entries:
                problems += _damage(Blob(folder / name, 0, file.size), file, advance)
    proved = [f"{counted(len(record.files), 'file')} and each tensor in them match the checksums in {manifest.NAME}."]
    if manifest.SUMS in record.names & entries.keys():
        digests = {name: str(file.sha256) for name, file in record.files.items()}
        text = (folder / manifest.NAME).read(limits.MANIFEST_BYTES)
        if (folder / manifest.SUMS).read() != manifest.sums(digests, text):
            problems.append(f"{manifest.SUMS} does not agree with {manifest.NAME}")
        proved.append(f"every file matches {manifest.SUMS}.")
    if ranks := {file.rank for file in record.files.values()} - {None}:
        problems += _gaps(record, ranks)
        proved.append(f"the pieces on {counted(len(ranks), 'rank')} cover every tensor, with no gap.")
    if problems:
        raise VerificationError(f"{folder} differs from its manifest. Copy or export it again.", problems)
    return proved


def _damage(blob: Blob, file: FileEntry, advance: Advance) -> Iterator[str]:
    """Reads a file once, in runs that are either one tensor or what lies between two."""
    sha256, parts, at = hashlib.sha256(), list[tuple[int, int]](), 0

    def read_to(end: int) -> str:
        nonlocal at
        crc = 0
        for piece in checksums.pieces(blob.part(at, end - at)) if end != at else ():
            crc = checksums.crc32(piece, crc)
            sha256.update(piece if file.sha256 else b"")
            advance(len(piece))
        parts.append((end - at, crc))
        at = end
        return checksums.as_text(crc)

    changed = []
    for name, tensor in sorted(file.tensors.items(), key=lambda item: (item[1].offset, item[1].nbytes)):
        read_to(tensor.offset)
        if read_to(tensor.offset + tensor.nbytes) != tensor.crc32:
            changed.append(name)
    read_to(file.size)
    if changed:
        yield f"in {blob.location.name}, the checksum of {some(fold_names(changed))} is wrong"
    elif checksums.as_text(checksums.combined(parts)) != file.crc32 or file.sha256 not in (None, sha256.hexdigest()):
        yield f"{blob.location.name} has changed{', outside its tensors' if file.tensors else ''}"


def _gaps(record: Manifest, ranks: set[int | None]) -> Iterator[str]:
    """The consumers of split files load an incomplete set without an error."""
    size = record.content["tensor_parallel"]["size"]
    if len(ranks) != size or not all(rank is not None and 0 <= rank < size for rank in ranks):
        yield f"it is split for {size} ranks, but has files for {len(ranks)}"
    pieces: dict[tuple[str, tuple[int, ...]], set[Box]] = {}
    for file in record.files.values():
        for name, tensor in file.tensors.items():
            if tensor.region:
                pieces.setdefault((name, tensor.region.whole), set()).update(tensor.region.boxes)
    if uncovered := [name for (name, whole), boxes in pieces.items() if not tile_exactly(boxes, whole)]:
        yield f"the pieces do not cover {some(fold_names(uncovered))}"


class _Comparison:
    """A sink that writes nothing, and notes each tensor whose bytes in the export are different."""

    def __init__(self, stored: Sequence[Blob], advance: Advance) -> None:
        self._stored, self._advance = stored, advance
        self.different: set[int] = set()

    def write(self, tensor_index: int, offsets: Sequence[int], data: memoryview) -> None:
        for offset, run in engine.runs(offsets, data):
            for piece in checksums.pieces(self._stored[tensor_index].part(offset, len(run))):
                if not piece.startswith(run[: len(piece)]):
                    self.different.add(tensor_index)
                run = run[len(piece) :]
        self._advance(len(data))


def _compare_with_source(
    folder: Location, record: Manifest, source: Location, memory_limit: MemoryLimit, reporter: Reporter
) -> str:
    with parsing(folder / manifest.NAME):
        origin = Origin.parse(record.content)
    planned, largest_stream = survey(plan_again(folder, origin, CONFIG in record.files, source))
    plan = planned.plan
    derived = {(file.name, t.name): (t.shape, t.dtype) for file in plan.files for t in file.tensors}
    stored = {(name, key): (t.shape, t.dtype) for name, file in record.files.items() for key, t in file.tensors.items()}
    failure = f"{folder} is not what step {plan.step} of {source} gives."
    if unlike := sorted({key[1] for key in derived.keys() | stored.keys() if derived.get(key) != stored.get(key)}):
        raise VerificationError(failure, [f"{label} differs in name, shape or dtype" for label in fold_names(unlike)])
    blobs = [
        Blob(folder / file.name, record.files[file.name].tensors[tensor.name].offset, tensor.nbytes)
        for file in plan.files
        for tensor in file.tensors
    ]
    tensors = plan.tensors
    budget = memory_limit.budget(largest_stream, len(tensors), reporter.notice, source.is_remote or folder.is_remote)
    with reporter.progress(plan.nbytes) as advance, writing("a scratch file in TMPDIR"):
        comparison = _Comparison(blobs, advance)
        engine.run(tensors, planned.checkpoint.arrays, comparison, budget)
    if names := {tensors[index].name: None for index in sorted(comparison.different)}:
        raise VerificationError(failure, [f"{label} has other values" for label in fold_names(names)])
    return f"all {counted(len(tensors), 'tensor')}, derived again from step {plan.step}, are equal byte for byte."
