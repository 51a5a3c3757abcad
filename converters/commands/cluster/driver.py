"""Hands one export's shares to Ray tasks, and takes over their files for the destination that it holds."""

import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from converters.commands.cluster import node, shares
from converters.commands.cluster.connection import Cluster, connected, options_of_a_task
from converters.commands.cluster.relays import Relayed
from converters.commands.cluster.shares import Share, relayed_name
from converters.errors import ConversionError, OutputError
from converters.output import Destination, names, room
from converters.output.entries import FileEntry
from converters.planning.options import Options
from converters.planning.survey import Survey
from converters.support.reporting import Advance, Reporter
from converters.support.version import VERSION


def write_on_ray(
    surveyed: Survey,
    finished: Mapping[str, FileEntry],
    destination: Destination,
    options: Options,
    reporter: Reporter,
    notify: Callable[[str], None],
) -> dict[str, FileEntry]:
    """Has the files written that are not yet finished. Returns the entries of all that the destination then has."""
    to_do = shares.remaining(shares.divide(surveyed.planned.plan.files, options.max_shard_size), finished)
    if not to_do:
        return dict(finished)
    nbytes = sum(file.nbytes for share in to_do for file in share.files)
    if not destination.location.is_remote:
        room.require_room([room.Need(destination.folder, nbytes, "the output and its relay files")])
    job = _job(surveyed, destination, options)
    with connected(options, notify) as cluster, reporter.progress(nbytes) as advance:
        return _Driver(cluster, job, destination, finished).write(to_do, advance)


def _job(surveyed: Survey, destination: Destination, options: Options) -> node.Job:
    planned = surveyed.planned
    workshop = None
    if not destination.location.is_remote:
        # The next run removes it, so a task that has outlived its driver can deliver nothing.
        workshop = destination.folder / names.WORK_FOLDER / uuid.uuid4().hex
        workshop.mkdir(parents=True)
    scratch = room.scratch_folder(options.scratch, destination.location)
    return node.Job(
        version=VERSION,
        source=str(planned.source.resolved()),
        record=planned.origin.source,
        options=replace(options_of_a_task(options), step=planned.plan.step, scratch=scratch),
        reading=surveyed.reading,
        destination=str(destination.location),
        workshop=workshop,
        request=planned.request,
    )


class _Driver:
    def __init__(
        self, cluster: Cluster, job: node.Job, destination: Destination, finished: Mapping[str, FileEntry]
    ) -> None:
        self._cluster = cluster
        self._job = cluster.shared(job)
        self._destination = destination
        self._finished = dict(finished)

    def write(self, waiting: Sequence[Share], advance: Advance) -> dict[str, FileEntry]:
        """Starts each share once its relay files are there, and deletes each of those after its last reader."""
        readers = Counter(name for share in waiting for name in share.relays)
        running: dict[Any, node.Assignment] = {}
        while waiting or running:
            for share in filter(self._is_ready, waiting):
                assignment = self._assign(share)
                running[self._cluster.start(node.run, self._job, assignment)] = assignment
            waiting = [share for share in waiting if not self._is_ready(share)]

            task = self._cluster.next_ended()
            assignment = running.pop(task)
            self._take_over(assignment, self._cluster.result(task))
            advance(sum(file.nbytes for file in assignment.share.files))
            for name in assignment.share.relays:
                readers[name] -= 1
                if not readers[name]:
                    self._drop(name)
        return self._finished

    def _is_ready(self, share: Share) -> bool:
        return share.relays <= self._finished.keys()

    def _assign(self, share: Share) -> node.Assignment:
        wanted = {relayed_name(file, tensor) for file in share.files for tensor in file.tensors}
        relayed: dict[str, Relayed] = {}
        for relay in share.relays:
            place, tensors = str(self._destination.place_for(relay)), self._finished[relay].tensors
            relayed |= {name: Relayed(place, tensors[name]) for name in wanted & tensors.keys()}
        places = {file.name: str(self._destination.place_for(file.name)) for file in share.files}
        return node.Assignment(share, places, relayed)

    def _take_over(self, assignment: node.Assignment, result: dict[str, FileEntry] | ConversionError) -> None:
        if isinstance(result, ConversionError):
            raise result
        for file in assignment.share.files:
            entry = result[file.name]
            for tensor in file.tensors:
                relayed = assignment.relayed.get(relayed_name(file, tensor))
                if relayed and relayed.entry.crc32 != entry.tensors[tensor.name].crc32:
                    self._drop(relayed.place.rpartition("/")[2])
                    raise OutputError(f"{tensor.name} was damaged in {relayed.place}. Run the export again.")
            self._destination.arrived(file.name, entry)
            self._finished[file.name] = entry

    def _drop(self, relay: str) -> None:
        self._destination.drop(relay)
        del self._finished[relay]
