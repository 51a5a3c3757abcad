"""What a Ray task does: it builds one share's files in a folder of its own, and moves each into its place."""

import itertools
import os
import shutil
import socket
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from converters import engine, sources
from converters.commands.cluster.relays import Relayed, RelayWriter, copying, with_roundings
from converters.commands.cluster.shares import Share
from converters.commands.weight_files import write_files
from converters.engine.budget import Reading
from converters.engine.memory_limit import MemoryLimit
from converters.errors import ConversionError, OutputError, SourceError, UsageError
from converters.output.base import Busy, writing
from converters.output.entries import FileEntry
from converters.output.origin import SourceRecord
from converters.output.staging import Staging, sync
from converters.output.work_folder import WorkFolder
from converters.planning.open_step import OpenStep
from converters.planning.options import Options
from converters.planning.planner import build
from converters.planning.request import Request
from converters.sources import Checkpoint
from converters.storage import Local, Location, locate
from converters.storage.bucket import InBucket
from converters.support import plugins, stopping
from converters.support.refusals import explaining_refusals
from converters.support.reporting import Reporter
from converters.support.version import VERSION
from converters.writers import Writer


@dataclass(frozen=True)
class Job:
    """What all the tasks of one export have in common. Places are text, so that no credential travels."""

    version: str
    source: str
    record: SourceRecord
    options: Options
    reading: Reading
    destination: str
    # Beside a destination on disk, a folder that the driver has made for this run's tasks. None for a bucket.
    workshop: Path | None
    # Set if the plan reads arrays that are derived from the stored ones.
    request: Request | None


@dataclass(frozen=True)
class Assignment:
    share: Share
    # From the name of each file to its path or URL.
    places: Mapping[str, str]
    # By their relayed names, the tensors that need only be copied.
    relayed: Mapping[str, Relayed]


def run(job: Job, assignment: Assignment) -> dict[str, FileEntry] | ConversionError:
    """Returns the files' entries. An error is returned too, since Ray would wrap a raised one in its own."""
    try:
        with explaining_refusals():
            return _write(job, assignment)
    except ConversionError as error:
        return error


def _write(job: Job, assignment: Assignment) -> dict[str, FileEntry]:
    share, options = assignment.share, job.options
    memory_limit = MemoryLimit(options.max_memory, options.workers)
    with memory_limit.planning():
        checkpoint = _open_source(job)
    copies = {name: relayed.as_array(name) for name, relayed in assignment.relayed.items()}
    files = [copying(file, assignment.relayed) for file in share.files]

    writer: Writer = plugins.load("writers", options.format)()
    if share.is_relay:
        # NaN is refused when it is copied, where its tensor has its own name.
        writer, options = RelayWriter(), replace(options, sha256=False, non_finite="notice")
    streams = [job.reading.stream, *(chunk.memory for array in copies.values() for chunk in array.chunks())]
    is_remote = checkpoint.is_remote or job.workshop is None
    reading = job.reading._replace(stream=max(streams))
    tensors = [tensor for file in files for tensor in file.tensors]
    budget = memory_limit.budget(reading, len(tensors), lambda _: None, is_remote, encodes=engine.encodes(tensors))
    with _own_folder(job) as folder, writing(job.destination):
        destination = locate(job.destination)
        store = _Mover(folder, destination, assignment.places, syncs=not options.no_sync)
        arrays = {**checkpoint.arrays, **copies}
        entries = write_files(files, arrays, writer, store, destination, options, budget, Reporter(is_quiet=True))
    return {file.name: with_roundings(file, entries[file.name], assignment.relayed) for file in files}


def _open_source(job: Job) -> Checkpoint:
    """The checkpoint that the driver has planned from, as this node sees it."""
    node = f"The Ray node {socket.gethostname()}"
    if job.version != VERSION:
        raise UsageError(f"{node} has ckpt-convert {VERSION}. Install {job.version} on every node.")
    try:
        found = sources.find(locate(job.source))
        step = OpenStep.of(found, found.step(job.options.step)[0], job.options, job.record.averaged_steps)
    except SourceError as error:
        raise SourceError(f"{node} cannot read the source, which every node must. {error}") from error
    if step.record != job.record:
        raise SourceError(
            f"{node} sees another checkpoint in {job.source}. Either it has changed, or the nodes do not share it."
        )
    if job.request:
        return replace(step.checkpoint, arrays=build(step, job.request).arrays)
    return step.checkpoint


@contextmanager
def _own_folder(job: Job) -> Iterator[Path]:
    """A folder that no other task writes to, not even an earlier try of this one that Ray has given up for dead."""
    if job.workshop is None:
        with _free_folder_in(Path(job.options.scratch or tempfile.gettempdir())) as folder:
            yield folder
    elif job.workshop.is_dir():
        with (
            writing(job.destination),
            tempfile.TemporaryDirectory(dir=job.workshop, ignore_cleanup_errors=True) as name,
        ):
            yield Path(name)
    else:
        raise OutputError(
            f"The Ray node {socket.gethostname()} does not share the folder that {job.destination} lies in. "
            "Mount it at the same path on every node, or export to gs:// or s3://."
        )


@contextmanager
def _free_folder_in(scratch: Path) -> Iterator[Path]:
    """The first of a row of folders that no task holds. So the next task clears what a killed one has left."""
    with ExitStack() as stack:
        for number in itertools.count():
            staging = Staging(scratch / f"{os.getuid()}-task-{number}")
            try:
                stack.enter_context(staging.held(wait=False))
            except Busy:
                continue
            staging.begin()
            shutil.rmtree(staging.new, ignore_errors=True)
            staging.new.mkdir(mode=0o700)
            yield staging.new
            return


class _Mover:
    """A `FileStore` that renames or uploads each file as soon as it is finished."""

    def __init__(self, folder: Path, destination: Location, places: Mapping[str, str], syncs: bool) -> None:
        self.folder = folder
        self._destination = destination
        self._places = places
        self._syncs = syncs
        self._stopped = threading.Event()

    def make_room(self) -> None:
        """Never waits, as a file has left by the time that `finished` returns."""

    def stop(self) -> None:
        self._stopped.set()

    def finished(self, name: str, entry: FileEntry) -> None:
        path, place = self.folder / name, locate(self._places[name])
        if isinstance(place, Local):
            if self._syncs:
                sync(path)
            place.path.parent.mkdir(parents=True, exist_ok=True)
            path.replace(place.path)
        else:
            assert isinstance(place, InBucket)
            assert isinstance(self._destination, InBucket)
            with stopping.when(self._stopped.is_set):
                WorkFolder(self._destination).upload(path, place)
            path.unlink()
