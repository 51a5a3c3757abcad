"""Carries out a plan: from the source's chunks to a published folder."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from converters import engine, output
from converters.core.tensors import File
from converters.engine import non_finite
from converters.engine.memory_limit import MemoryLimit
from converters.engine.non_finite import Findings, Watch
from converters.errors import UsageError
from converters.output import Destination, names, require_replaceable, room
from converters.output.entries import FileEntry, non_finite_in
from converters.output.manifest import OWN_FILES, Manifest
from converters.output.sink import FileSink
from converters.planning.options import Options, PathLike
from converters.planning.planner import Planned
from converters.planning.survey import survey
from converters.sources import Checkpoint
from converters.storage import locate
from converters.support.reporting import Reporter
from converters.support.text import counted, printable, size_text


@dataclass(frozen=True)
class Report:
    """What converters.convert returns."""

    destination: str
    step: str
    mapping: str
    # The names of all files; none after a dry run.
    files: tuple[str, ...]
    tensors: int
    nbytes: int
    tp: int | None
    seconds: float
    left_out: Mapping[str, str] = field(repr=False)
    notices: tuple[str, ...]
    # The names of the tensors that hold NaN or infinity.
    non_finite: tuple[str, ...] = ()

    def as_dict(self) -> dict[str, Any]:
        return {("bytes" if key == "nbytes" else key): value for key, value in vars(self).items()}

    def __str__(self) -> str:
        ranks = f" for {counted(self.tp, 'rank')}" if self.tp else ""
        left_out = f"; {counted(len(self.left_out), 'array')} left out" if self.left_out else ""
        verb = "Wrote" if self.files else "Would write"
        size = size_text(self.nbytes)
        return printable(
            f"{verb} {counted(self.tensors, 'tensor')} ({size}){ranks} to {self.destination} in {self.seconds:.1f} s: "
            f"step {self.step}, mapping {self.mapping}{left_out}."
        )


def destination_of(path: PathLike, checkpoint: Checkpoint, options: Options) -> Destination:
    scratch = room.scratch_folder(options.scratch, locate(path))
    return output.destination(path, checkpoint, syncs=not options.no_sync, scratch=scratch)


def export(
    planned: Planned,
    destination: Destination,
    options: Options,
    memory_limit: MemoryLimit,
    reporter: Reporter,
) -> Report:
    """Writes and publishes a planned export. The destination is already held, unless this is a dry run."""
    started = time.perf_counter()
    with memory_limit.planning():
        surveyed = survey(planned)
    planned, largest_stream = surveyed.planned, surveyed.largest_stream
    plan = planned.plan
    names.require_writable([*(file.name for file in plan.files), *planned.small_files, *OWN_FILES])
    run = _Run(planned, destination, options, reporter)
    for notice in plan.notices:
        run.notify(notice)
    is_remote = planned.checkpoint.folder.is_remote or destination.location.is_remote
    budget = memory_limit.budget(largest_stream, len(plan.tensors), run.notify, is_remote)

    files: tuple[str, ...] = ()
    findings: Findings = {}
    if not options.dry_run:
        try:
            weights = run.write_weights(budget)
            files = run.publish(weights)
        except MemoryError as error:
            raise UsageError("The system refused memory. Give a lower --max-memory.") from error
        findings = non_finite_in(weights.values())
    if findings:
        run.notify(non_finite.notice(findings))
    return Report(
        destination=str(destination),
        step=plan.step,
        mapping=plan.mapping,
        files=files,
        tensors=len(plan.tensors),
        nbytes=plan.nbytes,
        tp=plan.tp,
        seconds=time.perf_counter() - started,
        left_out=plan.left_out,
        notices=tuple(run.notices),
        non_finite=tuple(findings),
    )


@dataclass(frozen=True)
class _Run:
    """The two phases of an export, and the notices given on the way."""

    planned: Planned
    destination: Destination
    options: Options
    reporter: Reporter
    notices: list[str] = field(default_factory=list)

    def notify(self, text: str) -> None:
        self.notices.append(text)
        self.reporter.notice(text)

    @property
    def _refuses_non_finite(self) -> bool:
        return self.options.non_finite == "error"

    def write_weights(self, budget: engine.Budget) -> dict[str, FileEntry]:
        """Writes the weight files that no killed run has finished. Returns the entries of all, in the plan's order."""
        plan = self.planned.plan
        entries = self._resume()
        entries |= self._write_files([file for file in plan.files if file.name not in entries], budget)
        self.destination.flush()
        return {file.name: entries[file.name] for file in plan.files}

    def _resume(self) -> dict[str, FileEntry]:
        plan = self.planned.plan
        finished = self.destination.resume(self.planned.resume_key)
        if finished:
            self.notify(f"Resuming: {len(finished)} of {counted(len(plan.files), 'weight file')} already finished.")
        findings = non_finite_in(finished.values())
        if findings and self._refuses_non_finite:
            raise non_finite.refusal(findings)
        return finished

    def _write_files(self, files: Sequence[File], budget: engine.Budget) -> dict[str, FileEntry]:
        destination = self.destination
        tensors = [tensor for file in files for tensor in file.tensors]
        watch = Watch(tensors, refuses=self._refuses_non_finite)
        scratch = room.scratch_folder(self.options.scratch, destination.location) or destination.folder
        room.create_scratch(scratch)
        on_disk = (
            room.bytes_awaiting_upload(files) if destination.location.is_remote else sum(file.nbytes for file in files)
        )
        room.require_room([room.Need(destination.folder, on_disk, "the output")])
        with self.reporter.progress(sum(tensor.nbytes for tensor in tensors)) as advance:
            sink = FileSink(files, self.planned.writer, destination, self.options.sha256, watch, advance)
            engine.run(tensors, self.planned.checkpoint.arrays, sink, budget, scratch, destination.stop)
        return sink.entries()

    def publish(self, weights: Mapping[str, FileEntry]) -> tuple[str, ...]:
        """Adds the small files and the manifest, and makes the export appear. Returns the names of all its files."""
        planned = self.planned
        entries = {name: FileEntry.of(data, self.options.sha256) for name, data in planned.small_files.items()}
        manifest = Manifest(planned.origin, planned.plan.left_out, {**weights, **entries})
        small_files = {**planned.small_files, **manifest.own_files()}
        # Both were checked at the start, but hours may have passed.
        planned.require_unchanged()
        earlier = require_replaceable(self.destination, self.options.overwrite)
        self.destination.publish(list(weights), small_files, earlier)
        return (*weights, *small_files)
