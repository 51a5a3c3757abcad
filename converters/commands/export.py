"""Carries out a plan: from the source's chunks to a published folder."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from converters import engine, output
from converters.commands.plan import budget_for, with_costs
from converters.commands.weight_files import write_files
from converters.encodings.base import Rounding
from converters.engine import non_finite
from converters.engine.memory_limit import MemoryLimit
from converters.engine.non_finite import Findings
from converters.output import Destination, names, require_replaceable, room
from converters.output.entries import FileEntry, non_finite_in, roundings_in
from converters.output.manifest import OWN_FILES, Manifest
from converters.planning.options import Options, PathLike
from converters.planning.plan import Plan
from converters.planning.planner import Planned
from converters.planning.survey import Survey, survey
from converters.sources import Checkpoint
from converters.storage import locate
from converters.support.refusals import explaining_refusals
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
    # With skip_existing: the export was there already, and nothing was written.
    skipped: bool = False

    def as_dict(self) -> dict[str, Any]:
        return {("bytes" if key == "nbytes" else key): value for key, value in vars(self).items()}

    def __str__(self) -> str:
        ranks = f" for {counted(self.tp, 'rank')}" if self.tp else ""
        left_out = f"; {counted(len(self.left_out), 'array')} left out" if self.left_out else ""
        verb = "Wrote" if self.files else "Would write"
        size = size_text(self.nbytes)
        if self.skipped:
            return printable(
                f"Skipped: {self.destination} already holds these {counted(self.tensors, 'tensor')} ({size}){ranks}: "
                f"step {self.step}, mapping {self.mapping}{left_out}."
            )
        return printable(
            f"{verb} {counted(self.tensors, 'tensor')} ({size}){ranks} to {self.destination} in {self.seconds:.1f} s: "
            f"step {self.step}, mapping {self.mapping}{left_out}."
        )


class Conversion(NamedTuple):
    report: Report
    # Only after a dry run that was not skipped.
    plan: Plan | None = None


def destination_of(path: PathLike, checkpoint: Checkpoint, options: Options) -> Destination:
    scratch = room.scratch_folder(options.scratch, locate(path))
    return output.destination(path, checkpoint, syncs=not options.no_sync, scratch=scratch)


def export(
    planned: Planned,
    destination: Destination,
    options: Options,
    memory_limit: MemoryLimit,
    reporter: Reporter,
) -> Conversion:
    """Writes and publishes a planned export. The destination is already held, unless this is a dry run."""
    started = time.perf_counter()
    with memory_limit.planning():
        surveyed = survey(planned)
    planned = surveyed.planned
    plan = planned.plan
    names.require_writable([*(file.name for file in plan.files), *planned.small_files, *OWN_FILES])
    run = _Run(surveyed, destination, options, reporter)
    for notice in plan.notices:
        run.notify(notice)
    if destination.location.name.endswith(".gguf") and options.format != "gguf":
        run.notify(f"{destination} becomes a folder of {options.format} files. For GGUF, give --format gguf.")
    to_bucket = destination.location.is_remote
    budget = budget_for(surveyed, memory_limit, to_bucket, run.notify)

    files: tuple[str, ...] = ()
    findings: Findings = {}
    if not options.dry_run:
        with explaining_refusals():
            weights = run.write_weights(budget)
            files = run.publish(weights)
        findings = non_finite_in(weights.values())
        if roundings := roundings_in(weights.values()):
            run.notify(_notice_of_rounding(roundings))
    if findings:
        run.notify(non_finite.notice(findings))
    report = Report(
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
    return Conversion(report, with_costs(surveyed, budget, to_bucket) if options.dry_run else None)


def _notice_of_rounding(roundings: Mapping[str, Rounding]) -> str:
    name, worst = max(roundings.items(), key=lambda item: item[1].error)
    share = max(rounding.relative for rounding in roundings.values())
    return (
        f"Quantized {counted(len(roundings), 'tensor')}. The largest rounding error is {worst.error:.3g}, in {name}. "
        f"None is above {share:.2%} of its tensor's largest value."
    )


@dataclass(frozen=True)
class _Run:
    """The two phases of an export, and the notices given on the way."""

    surveyed: Survey
    destination: Destination
    options: Options
    reporter: Reporter
    notices: list[str] = field(default_factory=list)

    def notify(self, text: str) -> None:
        self.notices.append(text)
        self.reporter.notice(text)

    def write_weights(self, budget: engine.Budget) -> dict[str, FileEntry]:
        """Writes the weight files that no earlier run has finished. Returns the entries of all, in the plan's order."""
        destination, options = self.destination, self.options
        planned = self.surveyed.planned
        files = planned.plan.files
        entries = self._resume()
        if options.engine == "ray":
            # Imported late, so that a local export does not pay for it.
            from converters.commands.cluster.driver import write_on_ray

            entries = write_on_ray(self.surveyed, entries, destination, options, self.reporter, self.notify)
        else:
            unfinished = [file for file in files if file.name not in entries]
            arrays, writer = planned.checkpoint.arrays, planned.writer
            entries |= write_files(
                unfinished, arrays, writer, destination, destination.location, options, budget, self.reporter
            )
        destination.flush()
        weights = {file.name: entries[file.name] for file in files}
        # An interrupted run on Ray may have left relay files.
        for name in entries.keys() - weights.keys():
            destination.drop(name)
        return weights

    def _resume(self) -> dict[str, FileEntry]:
        planned = self.surveyed.planned
        files = planned.plan.files
        entries, discarded = self.destination.resume(planned.resume_key)
        if discarded:
            self.notify(
                f"Starting afresh, without the {counted(discarded, 'finished file')} of an interrupted export. "
                "It had another source, mapping, option or version of ckpt-convert."
            )
        finished = [entries[file.name] for file in files if file.name in entries]
        if entries:
            self.notify(f"Resuming: {len(finished)} of {counted(len(files), 'weight file')} already finished.")
        findings = non_finite_in(finished)
        if findings and self.options.non_finite == "error":
            raise non_finite.refusal(findings)
        return entries

    def publish(self, weights: Mapping[str, FileEntry]) -> tuple[str, ...]:
        """Adds the small files and the manifest, and makes the export appear. Returns the names of all its files."""
        planned = self.surveyed.planned
        entries = {name: FileEntry.of(data, self.options.sha256) for name, data in planned.small_files.items()}
        manifest = Manifest(planned.origin, planned.plan.left_out, {**weights, **entries})
        small_files = {**planned.small_files, **manifest.own_files()}
        # Both were checked at the start, but hours may have passed.
        planned.require_unchanged()
        earlier = require_replaceable(self.destination, self.options.overwrite)
        self.destination.publish(list(weights), small_files, earlier)
        return (*weights, *small_files)
