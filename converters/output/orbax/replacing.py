"""What a checkpoint may take the place of: nothing, or with --overwrite an earlier result and nothing else."""

import json
from pathlib import PurePosixPath

from converters.errors import OutputError
from converters.output.base import Destination
from converters.output.names import WORK_FOLDER
from converters.output.orbax.side_files import MARK, step_folder
from converters.output.work_folder import files_under
from converters.sources.orbax.folders import COMMIT_FILE, COMMIT_RECORD
from converters.storage import Location


def commit_records(tree: PurePosixPath) -> tuple[str, ...]:
    """Where a result has our mark: in its step, or in its tree as the first release had it."""
    return str(step_folder(tree) / COMMIT_RECORD), str(tree / COMMIT_RECORD)


def require_replaceable(destination: Destination, tree: PurePosixPath, overwrite: bool) -> set[str]:
    """Returns the names that publishing will delete, or raises if it must not delete them."""
    target = destination.location
    if not target.file() and not destination.contents(expected=()):
        return set()
    if not _is_an_earlier_result(target, tree):
        raise OutputError(f"{target} exists and did not come from hf2orbax, so it is never replaced. Choose another.")
    if not overwrite:
        raise OutputError(f"{target} already holds a checkpoint. --overwrite replaces it.")
    return {name for name in files_under(target) if not name.startswith(f"{WORK_FOLDER}/")}


def _is_an_earlier_result(target: Location, tree: PurePosixPath) -> bool:
    """Whether the target holds a checkpoint with our mark, and nothing beside it, such as a trainer's later steps."""
    folder = target
    for name in tree.parts:
        others = folder.entries().keys() - {name, COMMIT_RECORD, COMMIT_FILE, WORK_FOLDER}
        if others or folder.unlisted():
            return False
        folder = folder / name
    mark = json.dumps(MARK).strip("{}").encode()
    records = [target / name for name in commit_records(tree)]
    return any(record.file() and mark in record.read() for record in records)
