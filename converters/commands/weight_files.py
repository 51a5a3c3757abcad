"""Runs the engine on some of a plan's files, for a whole export on this machine or for one Ray task."""

from collections.abc import Mapping, Sequence

from converters import engine
from converters.core.tensors import File
from converters.engine.non_finite import Watch
from converters.output import room
from converters.output.base import FileStore
from converters.output.entries import FileEntry
from converters.output.sink import FileSink
from converters.planning.options import Options
from converters.sources import Array
from converters.storage import Local, Location
from converters.support.reporting import Reporter
from converters.writers import Writer


def write_files(
    files: Sequence[File],
    arrays: Mapping[str, Array],
    writer: Writer,
    store: FileStore,
    output: Location,
    options: Options,
    budget: engine.Budget,
    reporter: Reporter,
) -> dict[str, FileEntry]:
    """Checks that the disks have room, and builds the files in the store, on their way to `output`."""
    tensors = [tensor for file in files for tensor in file.tensors]
    nbytes = sum(file.nbytes for file in files)
    chosen_scratch = room.scratch_folder(options.scratch, output)
    scratch = chosen_scratch or store.folder
    room.create_scratch(scratch)
    if isinstance(output, Local):
        for_files = room.Need(store.folder, nbytes, "the output")
        written_to = [output.path, chosen_scratch] if chosen_scratch else [output.path]
    else:
        for_files = room.Need(store.folder, room.bytes_awaiting_upload(files), "files that await their upload")
        written_to = [scratch]
    for_scratch = room.Need(scratch, engine.scratch_bytes(tensors, arrays, budget).at_once, "scratch files")
    room.require_room([for_files, for_scratch])

    watch = Watch(tensors, refuses=options.non_finite == "error")
    with room.explaining_a_full_disk(written_to), reporter.progress(nbytes) as advance:
        sink = FileSink(files, writer, store, options.sha256, watch, advance)
        engine.run(tensors, arrays, sink, budget, scratch, store.stop, watch.note_rounding)
    return sink.entries()
