"""Derives an export's tensors from its source again, and compares them byte for byte."""

from collections.abc import Sequence
from pathlib import Path

from converters import engine
from converters.engine.memory_limit import MemoryLimit
from converters.errors import VerificationError
from converters.output import checksums, room
from converters.output.base import writing
from converters.output.manifest import Manifest
from converters.planning.existing.replanning import plan_again
from converters.planning.plan import Plan
from converters.planning.survey import survey
from converters.storage import Blob, Location, PathLike
from converters.support.reporting import Advance, Reporter
from converters.support.text import counted, fold_names


def compare_with_source(
    folder: Location,
    export: Manifest,
    source: Location,
    base: PathLike | None,
    memory_limit: MemoryLimit,
    scratch: Path,
    reporter: Reporter,
) -> str:
    """Returns what was proved, or raises VerificationError."""
    with memory_limit.planning():
        surveyed = survey(plan_again(folder, export, source, base, memory_limit.nbytes, scratch))
    planned = surveyed.planned
    plan = planned.plan
    failure = f"{folder} is not what step {plan.step} of {source} gives."
    unlike = [f"{label} differs in name, shape or dtype" for label in fold_names(_unlike_in_form(plan, export))]
    is_same_save = planned.origin.source.fingerprint == export.origin.source.fingerprint
    if unlike and is_same_save and export.origin.is_of_first_release:
        raise VerificationError(
            f"Version 0.1.0 made {folder} from this checkpoint, and wrote some tensors in a way that has since been "
            "corrected. The files are intact, but cannot be compared with the source. Export it again.",
            unlike,
        )
    if unlike:
        raise VerificationError(failure, unlike)

    tensors = plan.tensors
    is_remote = planned.checkpoint.is_remote or folder.is_remote
    encodes = engine.encodes(tensors)
    budget = memory_limit.budget(surveyed.reading, len(tensors), reporter.notice, is_remote, encodes=encodes)
    scratch_bytes = engine.scratch_bytes(tensors, planned.checkpoint.arrays, budget)
    room.require_room([room.Need(scratch, scratch_bytes.at_once, "scratch files")])
    with reporter.progress(plan.nbytes) as advance, writing(f"a scratch file in {scratch}"):
        comparison = _Comparison(_stored_bytes(folder, plan, export), advance)
        engine.run(tensors, planned.checkpoint.arrays, comparison, budget, scratch)
    if comparison.different:
        different = [tensors[index].name for index in sorted(comparison.different)]
        raise VerificationError(failure, [f"{label} has other values" for label in fold_names(different)])
    inputs = f"step {plan.step}"
    if export.origin.base and not base:
        inputs += f" and the base at {export.origin.base.path} from the source"  # The manifest chose it, not the user.
    return f"all {counted(len(tensors), 'tensor')}, derived again from {inputs}, are equal byte for byte."


def _unlike_in_form(plan: Plan, export: Manifest) -> list[str]:
    """The names of the tensors whose file, shape or dtype is not the same in both, or that only one has."""
    derived = {(tensor.name, file.name, tensor.shape, tensor.dtype) for file in plan.files for tensor in file.tensors}
    stored = {
        (name, file_name, tensor.shape, tensor.dtype)
        for file_name, file in export.files.items()
        for name, tensor in file.tensors.items()
    }
    return sorted({name for name, *_ in derived ^ stored})


def _stored_bytes(folder: Location, plan: Plan, export: Manifest) -> list[Blob]:
    """Where the export holds each of the plan's tensors."""
    blobs = []
    for file in plan.files:
        for tensor in file.tensors:
            entry = export.files[file.name].tensors[tensor.name]
            blobs.append(Blob(folder / file.name, entry.offset, entry.nbytes))
    return blobs


class _Comparison:
    """A sink that writes nothing, and notes each tensor whose bytes in the export are different."""

    def __init__(self, stored: Sequence[Blob], advance: Advance) -> None:
        self._stored = stored
        self._advance = advance
        self.different: set[int] = set()

    def write(self, tensor_index: int, offsets: Sequence[int], data: memoryview) -> None:
        for offset, run in engine.runs(offsets, data):
            if not _holds(self._stored[tensor_index].part(offset, len(run)), run):
                self.different.add(tensor_index)
        self._advance(len(data))


def _holds(blob: Blob, data: memoryview) -> bool:
    """Whether a blob of the data's length has the same bytes."""
    rest = data
    for piece in checksums.pieces(blob):
        if piece != rest[: len(piece)]:
            return False
        rest = rest[len(piece) :]
    return True
