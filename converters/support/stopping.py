"""Ends the waits of threads that no signal reaches.

Ctrl-C and SIGTERM interrupt only the main thread. Any other thread says with `when` what should stop it, and code that
may wait for long calls `check` on the way.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

POLL_SECONDS = 0.1

_should_stop: ContextVar[Callable[[], bool]] = ContextVar("should_stop", default=lambda: False)


@contextmanager
def when(should_stop: Callable[[], bool]) -> Iterator[None]:
    """Ends this thread's waits once the condition holds. It replaces any outer one, so that a clean-up can run."""
    token = _should_stop.set(should_stop)
    try:
        yield
    finally:
        _should_stop.reset(token)


def after(seconds: float) -> AbstractContextManager[None]:
    """Ends this thread's waits once so much time has passed."""
    deadline = time.monotonic() + seconds
    return when(lambda: time.monotonic() >= deadline)


def check() -> None:
    """Raises InterruptedError if this thread should stop."""
    should_stop = _should_stop.get()
    if should_stop():
        raise InterruptedError("stopped")


def sleep(seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        check()
        time.sleep(min(left, POLL_SECONDS))
