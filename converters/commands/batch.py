"""Exports many steps of one run."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass
from typing import Any, Literal

from converters import output, sources
from converters.commands import step_ranges
from converters.commands.cluster import on_ray
from converters.commands.export import export
from converters.engine.memory_limit import MemoryLimit
from converters.errors import ConversionError, SourceError, UsageError
from converters.planning.freshness import is_current
from converters.planning.options import Options, PathLike
from converters.planning.planner import OpenStep, make_plan
from converters.planning.request import Request
from converters.sources import Found
from converters.storage import locate
from converters.support.reporting import Reporter
from converters.support.text import natural_order, printable, some


@dataclass(frozen=True)
class StepResult:
    """One entry of what converters.convert_steps returns. After a dry run the status is `planned`."""

    step: int | float | str
    name: str
    destination: str
    status: Literal["converted", "skipped", "failed", "planned"]
    error: str | None = None
    notices: tuple[str, ...] = ()

    def as_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def __str__(self) -> str:
        return printable(f"{self.step}: {self.status}{'' if self.error else f' ({self.destination})'}")


@dataclass(frozen=True)
class Task:
    step: int | float | str
    name: str
    destination: str

    def result(self, status: Any, error: str | None = None, notices: tuple[str, ...] = ()) -> StepResult:
        return StepResult(self.step, self.name, self.destination, status, error, notices)

    def run(self, found: Found, request: Request, memory_limit: MemoryLimit) -> StepResult:
        options = request.options
        try:
            planned = make_plan(OpenStep.of(found, found.step(self.name)[0], options), request)
            destination = output.destination(self.destination, planned.checkpoint, syncs=not options.no_sync)
            if is_current(destination, planned.origin.recipe):
                return self.result("skipped")
            # Another job may be writing this very step; once it is done, there is nothing left to do.
            with nullcontext() if options.dry_run else destination.held(wait=True):
                if is_current(destination, planned.origin.recipe):
                    return self.result("skipped")
                output.require_replaceable(destination, options.overwrite, self.name)
                report = export(planned, destination, options, memory_limit, Reporter(is_quiet=True))
        except ConversionError as error:
            return self.result("failed", str(error))
        return self.result("planned" if options.dry_run else "converted", notices=report.notices)


def convert_steps(
    src: PathLike,
    dst: PathLike,
    *,
    on_result: Callable[[StepResult], object] | None = None,
    **keywords: Any,
) -> list[StepResult]:
    """Exports steps to `dst`, with {step} filled in. Takes convert's keywords. A step that fails does not raise."""
    request, template = Request.of(Options.parse(keywords, "batch")), os.fspath(dst)
    if "{step}" not in template:
        raise UsageError("The destination needs {step} in it, as in 'exports/{step}'.")
    memory_limit = MemoryLimit(request.options.max_memory, request.options.workers)
    reporter = Reporter(request.options.quiet)
    found = sources.find(locate(src))
    chosen, notices = step_ranges.select(found, request.options.steps, request.options.every)
    tasks = [Task(label, name, str(locate(template.replace("{step}", str(label))))) for name, label in chosen.items()]
    if len({task.destination for task in tasks}) < len(tasks):
        raise UsageError("Two of the steps have the same number, and so the same destination. Choose one with --steps.")
    _rehearse(tasks, found, request, memory_limit)
    for notice in [*notices, *_abandoned(template, found)]:
        reporter.notice(notice)
    locally = (task.run(found, request, memory_limit) for task in tasks)
    results: dict[str, StepResult] = {}
    running: Any = on_ray(tasks, str(found.location), request) if request.options.engine == "ray" else locally
    with reporter.progress(len(tasks), "step") as advance, closing(running):
        for result in running:
            results[result.name] = result
            for notice in result.notices:
                reporter.notice(notice)
            if on_result:
                on_result(result)
            advance(1)
    return [results[task.name] for task in tasks]


def _rehearse(tasks: list[Task], found: Found, request: Request, memory_limit: MemoryLimit) -> None:
    """A mapping or an option that is wrong for the first readable step and for the last is wrong for the job."""
    errors: list[UsageError] = []
    for order in (tasks, tasks[::-1]):
        for task in order:
            try:
                planned = make_plan(OpenStep.of(found, found.step(task.name)[0], request.options), request)
                output.destination(task.destination, planned.checkpoint, syncs=False)
                memory_limit.budget(0, 0, lambda _: None)
                return
            except UsageError as error:
                errors.append(error)
                break
            except SourceError:
                continue
    if errors:
        raise errors[0]


def _abandoned(template: str, found: Found) -> Iterator[str]:
    """After a rollback, exports of the steps that were given up still look like the newest."""
    pattern = locate(template)
    before, field, after = map(re.escape, pattern.name.partition("{step}"))
    last = max(step.number or 0 for step in found.run.steps)
    matches = (re.fullmatch(f"{before}([0-9]{{1,30}}){after}", name) for name in pattern.parent.entries() if field)
    if later := sorted((match[0] for match in matches if match and int(match[1]) > last), key=natural_order):
        yield f"{pattern.parent} has exports past the run's last step, as after a rollback: {some(later)}."
