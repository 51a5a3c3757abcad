"""Runs a batch's steps as Ray tasks."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from typing import Any

from converters import sources
from converters.commands.batch.task import StepResult, Task, in_turns
from converters.commands.cluster.connection import connected, options_of_a_task
from converters.engine.memory_limit import MemoryLimit
from converters.errors import ConversionError
from converters.planning.request import Request
from converters.storage import locate


def on_ray(
    tasks: Sequence[Task], source: str, request: Request, notify: Callable[[str], None]
) -> Generator[StepResult, None, None]:
    """Gives the results as `in_turns` does. Closing it cancels the tasks that are left."""
    with connected(request.options, notify) as cluster:
        shared_request = cluster.shared(replace(request, options=options_of_a_task(request.options)))

        def result_of(task: Task, started: Any) -> StepResult | None:
            try:
                result: StepResult | None = cluster.result(started)
            except ConversionError as error:
                return task.failed(error)
            return result

        def run_all(some_tasks: Sequence[Task], wait: bool) -> Generator[StepResult | None, None, None]:
            started = [cluster.start(_run, task, source, shared_request, wait) for task in some_tasks]
            yield from map(result_of, some_tasks, started)

        yield from in_turns(tasks, run_all)


def _run(task: Task, source: str, request: Request, wait: bool) -> StepResult | None:
    """What a node does."""
    try:
        found = sources.find(locate(source))
    except ConversionError as error:
        return task.failed(error, advice=" Every node must be able to read the source.")
    return task.run(found, request, MemoryLimit(request.options.max_memory, request.options.workers), wait)
