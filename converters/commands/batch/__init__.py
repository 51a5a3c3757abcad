"""`convert batch` and `converters.convert_steps`: export many steps of one run."""

import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from typing import Any

from converters import sources
from converters.commands.batch.cluster import on_ray
from converters.commands.batch.task import StepResult, Task, in_turns
from converters.commands.batch.template import Template
from converters.engine.memory_limit import MemoryLimit
from converters.errors import SourceError, UsageError
from converters.planning import averaging
from converters.planning.like import request_for
from converters.planning.options import Options, PathLike
from converters.planning.request import Request
from converters.planning.steps import choose_steps, is_list
from converters.sources import Found
from converters.storage import locate
from converters.support.reporting import Reporter

__all__ = ["StepResult", "convert_steps"]


def convert_steps(
    src: PathLike, dst: PathLike, *, on_result: Callable[[StepResult], object] | None = None, **keywords: Any
) -> list[StepResult]:
    """Exports steps to `dst`, with {step} filled in. A step that fails does not raise; its result says why.

    Takes convert's keywords, with `steps` and `every` in place of `step`.
    """
    options = Options.parse(keywords, "batch")
    template = Template(os.fspath(dst))
    request = request_for(src, options, any_step=True)
    memory_limit = MemoryLimit(options.max_memory, options.workers)
    reporter = Reporter(options.quiet)

    found = sources.find(locate(src))
    chosen = choose_steps(found, options.steps, options.every)
    if options.average and not is_list(options.steps):
        chosen = averaging.with_full_windows(found, chosen, options.average)
    tasks = [Task(label, name, template.filled(label)) for name, label in chosen.labels.items()]
    if len({task.destination for task in tasks}) < len(tasks):
        raise UsageError("Two of the steps have the same number, and so the same destination. Choose one with --steps.")
    _refuse_a_wrong_job(tasks, found, request, memory_limit)
    reporter.notices(chosen.notices)
    reporter.notices(template.rollback_notices(found.run))

    def run_here(some_tasks: Sequence[Task], wait: bool) -> Iterator[StepResult | None]:
        return (task.run(found, request, memory_limit, wait) for task in some_tasks)

    running: Generator[StepResult, None, None]
    if options.engine == "ray":
        running = on_ray(tasks, str(found.location), request, reporter.notice)
    else:
        running = in_turns(tasks, run_here)
    results = []
    with reporter.progress(len(tasks), "step") as advance, closing(running):
        for result in running:
            results.append(result)
            reporter.notices(result.notices)
            if on_result:
                on_result(result)
            advance(1)
    positions = {task.name: position for position, task in enumerate(tasks)}
    return sorted(results, key=lambda result: positions[result.name])


def _refuse_a_wrong_job(tasks: Sequence[Task], found: Found, request: Request, memory_limit: MemoryLimit) -> None:
    """A mapping or an option that is wrong for the first readable step and for the last is wrong for the job."""

    def error_of_first_readable(in_order: Sequence[Task]) -> UsageError | None:
        for task in in_order:
            try:
                task.rehearse(found, request, memory_limit)
            except SourceError:
                continue
            except UsageError as error:
                return error
            return None
        return None

    first_error = error_of_first_readable(tasks)
    if first_error and error_of_first_readable(tasks[::-1]):
        raise first_error
