"""Turns the system's refusal of memory or of a thread into an error that names the fix."""

from collections.abc import Iterator
from contextlib import contextmanager

from converters.errors import UsageError


@contextmanager
def explaining_refusals() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise UsageError("The system refused memory. Give a lower --max-memory.") from error
    except RuntimeError as error:
        # Python has no class of its own for this.
        if "can't start new thread" not in str(error):
            raise
        raise UsageError(
            "The system refused another thread. Give a lower --workers, or raise the limit on processes "
            "(`ulimit -u`, or a container's pids limit)."
        ) from error
