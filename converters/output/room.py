"""Whether the local disks have room for an export, which is asked before its first byte."""

import errno
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from converters.core.tensors import File
from converters.errors import OutputError, UsageError, reason
from converters.storage import Local, Location, PathLike, locate
from converters.support.text import size_text

# For a bucket, this many finished files may lie on the disk until they are uploaded.
_WAITING_FILES = 2
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_ADVICE = "Free some, or choose another place; --scratch FOLDER moves the temporary data."


class Need(NamedTuple):
    folder: Path
    nbytes: int
    # Such as "the output".
    purpose: str


def require_room(needs: Iterable[Need]) -> None:
    """Adds up the needs that share a disk, and raises if one disk has less."""
    needs_by_disk = defaultdict(list)
    for need in needs:
        if need.nbytes:
            needs_by_disk[need.folder.stat().st_dev].append(need)
    for sharing in needs_by_disk.values():
        folder = sharing[0].folder
        disk = shutil.disk_usage(folder)
        # Some network file systems report no size at all.
        if disk.total and disk.free < sum(need.nbytes for need in sharing):
            amounts = " and ".join(f"{size_text(need.nbytes)} for {need.purpose}" for need in sharing)
            raise OutputError(
                f"This needs {amounts}, and the disk of {folder} has {size_text(disk.free)} of space left. {_ADVICE}"
            )


@contextmanager
def explaining_a_full_disk(folders: Sequence[Path]) -> Iterator[None]:
    """Names the folders that are being written to, since the full disk need not be the destination's."""
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        places = " or ".join(map(str, folders))
        raise OutputError(f"Cannot write {places}: {reason(error)}. It needs more space. {_ADVICE}") from error


def bytes_awaiting_upload(files: Sequence[File]) -> int:
    """About the most of a bucket's files that is on the local disk at once.

    Arrays are read in the order of their first use, and a file lies there from its first array to its last.
    """
    turns: dict[str, int] = {}
    growth = Counter[int]()
    for file in files:
        own_turns = [turns.setdefault(move.array, len(turns)) for tensor in file.tensors for move in tensor.moves]
        growth[min(own_turns, default=0)] += file.nbytes
        growth[max(own_turns, default=0) + 1] -= file.nbytes
    unfinished = peak = 0
    for turn in sorted(growth):
        unfinished += growth[turn]
        peak = max(peak, unfinished)
    sizes = sorted(file.nbytes for file in files)
    return min(sum(sizes), peak + sum(sizes[-_WAITING_FILES:]))


def scratch_folder(given: PathLike | None, output: Location) -> Path | None:
    """The folder that --scratch names, which need not exist yet."""
    if not given:
        return None
    location = locate(given).resolved()
    if not isinstance(location, Local):
        raise UsageError(f"--scratch takes a folder on a disk, not {location}.")
    if location.lies_in(output.resolved()):
        raise UsageError(f"--scratch cannot lie in {output}, which holds the export alone. Choose another folder.")
    return location.path


def create_scratch(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(f"Cannot use {folder} for --scratch: {reason(error)}. Choose another folder.") from error
