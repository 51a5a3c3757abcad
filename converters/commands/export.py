"""Carries out a plan: from the source's chunks to a published folder."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from converters import engine
from converters.engine.memory_limit import MemoryLimit
from converters.errors import UsageError
from converters.output import Destination, manifest, require_replaceable
from converters.output.files import FileSink
from converters.planning.options import Options
from converters.planning.planner import Planned
from converters.planning.survey import survey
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
        verb, size = "Wrote" if self.files else "Would write", size_text(self.nbytes)
        return printable(
            f"{verb} {counted(self.tensors, 'tensor')} ({size}){ranks} to {self.destination} in {self.seconds:.1f} s: "
            f"step {self.step}, mapping {self.mapping}{left_out}."
        )


def export(
    planned: Planned,
    destination: Destination,
    options: Options,
    memory_limit: MemoryLimit,
    reporter: Reporter,
) -> Report:
    """The destination is already held, unless this is a dry run."""
    started = time.perf_counter()
    planned, largest_stream = survey(planned)
    plan, notices = planned.plan, list[str]()

    def notify(text: str) -> None:
        notices.append(text)
        reporter.notice(text)

    for notice in plan.notices:
        notify(notice)
    is_remote = planned.checkpoint.folder.is_remote or destination.location.is_remote
    budget = memory_limit.budget(largest_stream, len(plan.tensors), notify, is_remote)
    try:
        names = () if options.dry_run else _write(planned, destination, options, budget, reporter, notify)
    except MemoryError as error:
        raise UsageError("The system refused memory. Give a lower --max-memory.") from error
    return Report(
        destination=str(destination),
        step=plan.step,
        mapping=plan.mapping,
        files=names,
        tensors=len(plan.tensors),
        nbytes=plan.nbytes,
        tp=plan.tp,
        seconds=time.perf_counter() - started,
        left_out=plan.left_out,
        notices=tuple(notices),
    )


def _write(
    planned: Planned,
    destination: Destination,
    options: Options,
    budget: engine.Budget,
    reporter: Reporter,
    notify: Callable[[str], None],
) -> tuple[str, ...]:
    plan = planned.plan
    records = destination.resume(planned.resume_key, plan.nbytes)
    if records:
        notify(f"Resuming: {len(records)} of {counted(len(plan.files), 'weight file')} already finished.")
    files = [file for file in plan.files if file.name not in records]
    tensors = [tensor for file in files for tensor in file.tensors]
    with reporter.progress(sum(tensor.nbytes for tensor in tensors)) as advance:
        sink = FileSink(files, planned.writer, destination, options.sha256, advance)
        engine.run(tensors, planned.checkpoint.arrays, sink, budget, destination.folder, destination.stop)
    records |= sink.records()
    weights = {file.name: records[file.name] for file in plan.files}
    origin = planned.origin.as_dict() | {"left_out": plan.left_out}
    small_files = manifest.with_manifest(origin, weights, planned.small_files, options.sha256)
    # Hours may have passed.
    planned.require_unchanged()
    require_replaceable(destination, options.overwrite)
    destination.publish(list(weights), small_files)
    return (*weights, *small_files)
