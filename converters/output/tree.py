"""Publishes a tree of files that another library writes."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from converters.errors import ConversionError
from converters.output import probe
from converters.output.names import WORK_FOLDER
from converters.output.staging import Staging, sync
from converters.output.work_folder import WorkFolder, files_under
from converters.storage import Local, Location
from converters.storage.bucket import InBucket
from converters.storage.client import SMALL_REQUESTS_AT_ONCE, TIDYING_SECONDS
from converters.storage.tasks import in_parallel
from converters.support import stopping

# Each large file is itself sent in many parts at once.
_FILES_AT_ONCE = 8


def publish(target: Location, save: Callable[[Path], None], check: Callable[[], None], last: Sequence[str]) -> None:
    """Has `save` fill a new folder, and puts that in the target's place.

    `check` raises if the target may not be replaced. Files with the names in `last` mark the tree as finished.
    """
    if isinstance(target, Local):
        _publish_on_disk(target, save, check)
    else:
        assert isinstance(target, InBucket)
        _publish_in_bucket(target, save, check, last)


def _publish_on_disk(target: Local, save: Callable[[Path], None], check: Callable[[], None]) -> None:
    staging = Staging(target.path)
    with staging.held(wait=False):
        probe.require_capable(staging.root, target.path)
        staging.begin()
        # The library may have a temporary folder of its own beside the one that it is given.
        for leftover in staging.root.glob("new*"):
            shutil.rmtree(leftover)
        save(staging.new)
        for path in staging.new.rglob("*"):
            sync(path)
        check()
        staging.swap_in(syncs=True)


def _publish_in_bucket(
    target: InBucket, save: Callable[[Path], None], check: Callable[[], None], last: Sequence[str]
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "new")
        save(folder)
        check()
        work = WorkFolder(target)
        try:
            _upload_tree(folder, target, work, last)
        except BaseException:
            with suppress(OSError, ConversionError), stopping.after(TIDYING_SECONDS):
                work.clear()
            raise
        work.clear()


def _upload_tree(folder: Path, target: InBucket, work: WorkFolder, last: Sequence[str]) -> None:
    """An old tree stays whole until the new one has been uploaded beside it.

    The marks of a finished tree are deleted first and written last, so that no partial tree has one.
    """
    new_files = list(files_under(Local(folder)))
    old_files = [name for name in files_under(target) if not name.startswith(f"{WORK_FOLDER}/")]
    landing = work.location / "new" if old_files else target
    for group in _marks_last(new_files, last):
        in_parallel(lambda name: work.upload(folder / name, landing / name), group, _FILES_AT_ONCE)
    if not old_files:
        return

    def put_in_place(name: str) -> None:
        target.client.copy((landing / name).key, (target / name).key, (folder / name).stat().st_size)

    work.require_copying(max((folder / name).stat().st_size for name in new_files))
    for group in reversed(_marks_last(old_files, last)):
        target.client.delete_all((target / name).key for name in group)
    for group in _marks_last(new_files, last):
        in_parallel(put_in_place, group, SMALL_REQUESTS_AT_ONCE)


def _marks_last(files: Sequence[str], last: Sequence[str]) -> list[list[str]]:
    """Two groups: the ordinary files, and those that mark a tree as finished."""
    marks = [name for name in files if name.rpartition("/")[2] in last]
    return [[name for name in files if name not in marks], marks]
