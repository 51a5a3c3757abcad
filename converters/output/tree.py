"""Publishes a tree of files that another library writes."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from converters.output.staging import Staging, sync
from converters.output.work_folder import files_under
from converters.storage import Local, Location
from converters.storage.bucket import InBucket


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
    """Deletes the marks of a finished tree first and uploads them last, so that no partial tree has one."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "new")
        save(folder)
        check()
        old_files = [target / name for name in files_under(target)]
        for file in sorted(old_files, key=lambda file: file.name not in last):
            target.client.delete(file.key)
        new_files = [path for path in folder.rglob("*") if path.is_file()]
        for path in sorted(new_files, key=lambda path: path.name in last):
            file = target / path.relative_to(folder).as_posix()
            target.client.upload(file.key, path, lambda: None)
