"""Runs requests on threads that nobody has to wait for.

A thread that is blocked on a socket cannot be interrupted. So its caller waits instead, and can walk away at any time.
There is no pool, which the end of the process would wait for and a forked child would inherit without its threads.
"""

import threading
from collections.abc import Callable, Collection, Iterable
from concurrent import futures
from functools import partial
from typing import Generic, TypeVar

from converters.support import stopping

T = TypeVar("T")
R = TypeVar("R")


class Task(Generic[R]):
    """A call that starts at once, on a thread of its own."""

    def __init__(self, call: Callable[[], R]) -> None:
        self.future: futures.Future[R] = futures.Future()
        self._is_cancelled = False
        try:
            threading.Thread(target=self._run, args=[call], name="ckpt-convert-bucket", daemon=True).start()
        except RuntimeError as error:
            raise OSError("the system allows no further thread (see `ulimit -u` and `ulimit -v`)") from error

    def _run(self, call: Callable[[], R]) -> None:
        try:
            with stopping.when(lambda: self._is_cancelled):
                self.future.set_result(call())
        except BaseException as error:
            self.future.set_exception(error)

    def result(self) -> R:
        """Waits for the call. If the wait is interrupted, the call is cancelled."""
        try:
            _wait_for_any([self])
        finally:
            self.cancel()
        return self.future.result()

    def cancel(self) -> None:
        """Makes the call end at its next wait."""
        self._is_cancelled = True


def in_parallel(function: Callable[[T], R], items: Iterable[T], at_once: int) -> list[R]:
    """The function's result for each item, in order. The first failure cancels the other calls."""
    tasks: list[Task[R]] = []
    running: list[Task[R]] = []
    try:
        for item in items:
            if len(running) == at_once:
                running = _still_running(running)
            tasks.append(Task(partial(function, item)))
            running.append(tasks[-1])
        while running:
            running = _still_running(running)
    finally:
        for task in tasks:
            task.cancel()
    return [task.future.result() for task in tasks]


def _still_running(tasks: list[Task[R]]) -> list[Task[R]]:
    """Waits until a task ends, and gives the others. Raises the error of one that failed."""
    ended = _wait_for_any(tasks)
    for future in ended:
        future.result()
    return [task for task in tasks if task.future not in ended]


def _wait_for_any(tasks: Collection[Task[R]]) -> set[futures.Future[R]]:
    awaited = [task.future for task in tasks]
    while True:
        stopping.check()
        ended = futures.wait(awaited, stopping.POLL_SECONDS, futures.FIRST_COMPLETED).done
        if ended:
            return ended
