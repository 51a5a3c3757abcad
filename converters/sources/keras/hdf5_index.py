"""What an HDF5 file holds and where.

The HDF5 library crashes on some damaged files, and loops for ever on others. So it lists a file in a process of its
own, `hdf5_walk`, which sends one line of JSON for each thing that it finds and for each range of bytes that it needs.
"""

import io
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

from converters.core.boxes import Shape
from converters.errors import SourceError, reason
from converters.sources.seekable import seekable
from converters.storage import Blob
from converters.support import memory, plugins
from converters.support.untrusted import malformed, parsing

Path = tuple[str, ...]

_WALK = "converters.sources.keras.hdf5_walk"
_BYTES_PER_RECORD = 2000


class GroupRecord(NamedTuple):
    path: Path
    attributes: dict[str, str]
    lists_layers: bool


class DatasetRecord(NamedTuple):
    path: Path
    shape: Shape = ()
    dtype: str = ""
    is_big_endian: bool = False
    # Where its elements lie in one run. None if only the library can decode them.
    offset: int | None = None
    chunk_shape: Shape | None = None
    # The rest of a sentence that says why it cannot be read.
    damage: str | None = None


@dataclass
class Index:
    groups: list[GroupRecord] = field(default_factory=list)
    datasets: list[DatasetRecord] = field(default_factory=list)


def require_h5py() -> Any:
    return plugins.require("h5py", "keras", "Reading a Keras file")


@contextmanager
def opened(content: io.IOBase, name: object) -> Iterator[Any]:
    """The file's root group. The library gets no path, so it cannot open the files beside this one."""
    with parsing(name):
        try:
            with require_h5py().File(content, "r", rdcc_nbytes=0) as root:
                yield root
        except (OSError, RuntimeError, KeyError, MemoryError) as error:
            raise ValueError(reason(error)) from error


def read_index(file: Blob) -> Index:
    require_h5py()
    index, content = Index(), seekable(file)
    with _walk_process(file) as (messages, replies):
        for line in messages:
            memory.require(_BYTES_PER_RECORD + len(line))
            kind, *fields = json.loads(line)
            if kind == "read":
                offset, size = fields
                memory.require(size)
                content.seek(offset)
                replies.write(content.read(size))
                replies.flush()
            elif kind == "group":
                index.groups.append(GroupRecord(*_with_tuples(fields)))
            elif kind == "dataset":
                index.datasets.append(DatasetRecord(*_with_tuples(fields)))
            elif kind == "refusal":
                raise SourceError(fields[0])
            elif kind == "done":
                return index
    raise malformed(file.location, "the HDF5 library crashed on it, or came to no end")


def _with_tuples(fields: list[Any]) -> list[Any]:
    return [tuple(value) if isinstance(value, list) else value for value in fields]


@contextmanager
def _walk_process(file: Blob) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """Gives its output and its input. It imports from where this process does, and not from the current folder."""
    command = [sys.executable, "-P", "-m", _WALK, str(file.size), json.dumps(str(file.location))]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
    pipe = subprocess.PIPE
    with (
        suppress(BrokenPipeError),  # It has died, which the caller reports.
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment) as process,
    ):
        assert process.stdout is not None
        assert process.stdin is not None
        try:
            yield process.stdout, process.stdin
        finally:
            process.kill()
