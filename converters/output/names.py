"""The names of an export's files. They are relative to its folder, with `/` after a subfolder."""

from collections.abc import Collection, Iterable

from converters.errors import UsageError
from converters.storage import Location
from converters.storage.base import Entry
from converters.support.text import printable

# A run keeps its unfinished work in this folder, inside a destination in a bucket.
WORK_FOLDER = ".ckpt-convert"


def is_inside(name: str) -> bool:
    """Whether a name is the one way to spell a file in the folder or below it."""
    return "\0" not in name and not any(part in ("", ".", "..") for part in name.split("/"))


def subfolders(names: Iterable[str]) -> set[str]:
    """Every folder on the way to these files: `a` and `a/b` for `a/b/c`."""
    folders = set()
    for name in names:
        parent = name.rpartition("/")[0]
        while parent:
            folders.add(parent)
            parent = parent.rpartition("/")[0]
    return folders


def require_writable(names: Collection[str]) -> None:
    """Refuses a name that would leave the folder, or that a folder or SHA256SUMS cannot hold."""
    folders = subfolders(names)
    for name in names:
        is_one_line = "\n" not in name and printable(name) == name
        if not is_inside(name) or not is_one_line or name.partition("/")[0] == WORK_FOLDER:
            raise UsageError(f"An export cannot have a file named {name!r}. Rename that file, or leave it out.")
        if name in folders:
            raise UsageError(f"The export needs {name!r} both as a file and as a folder. Rename one of them.")


def listing(folder: Location, expected: Iterable[str]) -> dict[str, Entry]:
    """What lies in a folder, and in those subfolders where a file is expected.

    Any other subfolder is given as `name/` and not entered, since it is someone else's and may be huge.
    """
    to_enter = subfolders(expected)
    found: dict[str, Entry] = {}
    pending = [("", folder)]
    while pending:
        prefix, location = pending.pop()
        for child, entry in location.entries().items():
            name = prefix + child
            if not entry.is_folder:
                found[name] = entry
            elif name in to_enter:
                pending.append((f"{name}/", location / child))
            else:
                found[f"{name}/"] = entry
    return found
