"""The threads that carry out a schedule."""

import threading
from collections.abc import Callable

from converters.engine.budget import Budget
from converters.engine.buffers import allocate
from converters.engine.kernels import CastOverflow
from converters.engine.schedule import Assignment, Schedule
from converters.engine.tasks import Tools
from converters.errors import UsageError
from converters.support import stopping


def work_through(schedule: Schedule, budget: Budget, on_interrupt: Callable[[], None]) -> None:
    """Returns when every worker has ended. If the system refuses threads, fewer do the work, or the caller's does."""
    # Events, because a Thread.join that Ctrl-C has interrupted may no longer wait.
    running: list[threading.Event] = []
    try:
        for _ in range(budget.workers):
            tools, ended = Tools(allocate(budget.block), schedule.is_stopped), threading.Event()
            try:
                threading.Thread(target=_work, args=(schedule, tools, ended), name="ckpt-convert", daemon=True).start()
            except RuntimeError:
                if not running:
                    _work(schedule, tools, ended)
                break
            running.append(ended)
        for ended in running:
            while not ended.wait(0.1):
                pass
    except BaseException:
        schedule.stop()
        on_interrupt()  # Frees the workers that are waiting in the sink.
        raise
    finally:
        for ended in running:
            ended.wait()
        schedule.close()
    if schedule.error:
        raise schedule.error


def _work(schedule: Schedule, tools: Tools, ended: threading.Event) -> None:
    try:
        assignment = None
        # A read from a bucket may be waiting for an outage to end.
        with stopping.when(schedule.is_stopped):
            while assignment := schedule.next(assignment):
                _perform(assignment, tools)
    except BaseException as error:
        schedule.stop(error)
    finally:
        ended.set()


def _perform(assignment: Assignment, tools: Tools) -> None:
    task, held = assignment
    try:
        task(tools, held.values)
    except CastOverflow as overflow:
        raise UsageError(
            f"{held.tile.array_name} holds the value {overflow.args[0]:g}, which overflows the output's dtype. "
            "Choose a --dtype with a wider range, such as bf16 or fp32.",
            is_permanent=True,
        ) from None
