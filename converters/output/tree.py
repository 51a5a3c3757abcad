"""Publishes a tree of files that another library writes."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from converters.output.staging import Staging, sync
from converters.storage import Local, Location
from converters.storage.bucket import InBucket


def publish(target: Location, save: Callable[[Path], None], check: Callable[[], None], last: Sequence[str]) -> None:
    """`check` raises if the target may not be replaced. Files with the names in `last` mark the tree as finished."""
    if isinstance(target, Local):
        staging = Staging(target.path)
        with staging.held(wait=False):
            staging.begin()
            for leftover in staging.root.glob("new*"):
                shutil.rmtree(leftover)
            save(staging.new)
            for path in staging.new.rglob("*"):
                sync(path)
            check()
            staging.swap_in(syncs=True)
        return
    assert isinstance(target, InBucket)
    with tempfile.TemporaryDirectory() as scratch:
        save(folder := Path(scratch, "new"))
        check()
        for file in sorted(_files_under(target), key=lambda file: file.name not in last):
            target.client.delete(file.key)
        for path in sorted((path for path in folder.rglob("*") if path.is_file()), key=lambda path: path.name in last):
            target.client.upload((target / path.relative_to(folder).as_posix()).key, path, lambda: None)


def _files_under(folder: InBucket) -> Iterator[InBucket]:
    for name, entry in folder.entries().items():
        yield from _files_under(folder / name) if entry.is_folder else [folder / name]
