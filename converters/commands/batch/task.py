"""One step of a batch, and how it ended."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal

from converters import output
from converters.commands.export import destination_of, export
from converters.commands.skipping import notices_of_skipped
from converters.engine.budget import Reading
from converters.engine.memory_limit import MemoryLimit
from converters.errors import ConversionError, SourceError
from converters.output import Busy
from converters.output.manifest import Manifest
from converters.planning.existing import freshness
from converters.planning.open_step import OpenStep
from converters.planning.options import Options
from converters.planning.planner import make_plan
from converters.planning.request import Request
from converters.planning.steps import Label
from converters.sources import Found
from converters.storage import locate
from converters.support.refusals import explaining_refusals
from converters.support.reporting import Reporter
from converters.support.text import printable

Status = Literal["converted", "skipped", "failed", "planned"]


@dataclass(frozen=True)
class StepResult:
    """One entry of what converters.convert_steps returns. After a dry run the status is `planned`."""

    step: Label
    name: str
    destination: str
    status: Status
    error: str | None = None
    notices: tuple[str, ...] = ()
    # The name of the error's class in converters.errors, such as "SourceError".
    error_class: str | None = None
    # The names of the export's tensors that hold NaN or infinity.
    non_finite: tuple[str, ...] = ()

    def as_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def __str__(self) -> str:
        line = f"{self.step}: {self.status}"
        if not self.error:
            line += f" ({self.destination})"
        if self.non_finite:
            line += ", with NaN or infinity"
        return printable(line)


@dataclass(frozen=True)
class Task:
    """Plain data, so that it can travel to another node."""

    label: Label
    name: str
    destination: str

    def run(self, found: Found, request: Request, memory_limit: MemoryLimit, wait: bool) -> StepResult | None:
        """Returns None if another job is writing the step, and this one is not to wait for that."""
        try:
            with explaining_refusals():
                return self._export_unless_current(found, request, memory_limit, wait)
        except Busy as error:
            return self.failed(error) if wait else None
        except ConversionError as error:
            return self.failed(error)

    def rehearse(self, found: Found, request: Request, memory_limit: MemoryLimit) -> None:
        """Raises what the step would raise before it writes anything."""
        with memory_limit.planning():
            step = self._open(found, request.options)
            destination = destination_of(self.destination, step.checkpoint, request.options)
            # A finished step is not planned, because a later release may refuse a config that an earlier one took.
            if not freshness.export_of_same_inputs(destination.location, step, request):
                make_plan(step, request)
        memory_limit.budget(Reading(), 0, lambda _: None)

    def failed(self, error: ConversionError, advice: str = "", non_finite: tuple[str, ...] = ()) -> StepResult:
        return self._result("failed", error=f"{error}{advice}", error_class=_public_class(error), non_finite=non_finite)

    def _open(self, found: Found, options: Options) -> OpenStep:
        step, _ = found.step(self.name)
        return OpenStep.of(found, step, options)

    def _export_unless_current(
        self, found: Found, request: Request, memory_limit: MemoryLimit, wait: bool
    ) -> StepResult:
        options = request.options
        with memory_limit.planning():
            step = self._open(found, options)
            destination = destination_of(self.destination, step.checkpoint, options)
            if earlier := freshness.export_of_same_inputs(destination.location, step, request):
                return self._skipped(earlier, options)
            planned = make_plan(step, request)
        if earlier := freshness.export_of_same_outcome(destination.location, planned):
            return self._skipped(earlier, options)

        with nullcontext() if options.dry_run else output.holding(destination, wait):
            # Another job may have written this very step while this one waited.
            if earlier := freshness.export_of_same_outcome(destination.location, planned):
                return self._skipped(earlier, options)
            output.require_replaceable(destination, options.overwrite, self.name)
            report = export(planned, destination, options, memory_limit, Reporter(is_quiet=True)).report
        status: Status = "planned" if options.dry_run else "converted"
        return self._result(status, notices=report.notices, non_finite=report.non_finite)

    def _skipped(self, earlier: Manifest, options: Options) -> StepResult:
        tensors = tuple(earlier.non_finite)
        try:
            notices = notices_of_skipped(earlier, locate(self.destination), options)
        except SourceError as error:
            return self.failed(error, non_finite=tensors)
        return self._result("skipped", notices=notices, non_finite=tensors)

    def _result(self, status: Status, **details: Any) -> StepResult:
        return StepResult(self.label, self.name, self.destination, status, **details)


def in_turns(
    tasks: Sequence[Task], run_all: Callable[[Sequence[Task], bool], Iterable[StepResult | None]]
) -> Generator[StepResult, None, None]:
    """Runs the tasks without waiting for other jobs, and then comes back for the steps that those were writing.

    `run_all` takes tasks and whether to wait, and gives what `Task.run` returns for each.
    """
    held = []
    for task, result in zip(tasks, run_all(tasks, False), strict=True):
        if result is None:
            held.append(task)
        else:
            yield result
    yield from filter(None, run_all(held, True))


def _public_class(error: ConversionError) -> str:
    """The name of the nearest class that converters.errors has, since a stage may raise a private subclass."""
    return next(kind.__name__ for kind in type(error).__mro__ if kind.__module__ == ConversionError.__module__)
