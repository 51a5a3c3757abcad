"""Holds planning to --max-memory: whatever is about to build something large asks here first.

The limit is kept in the context, since parsers far below the options, and plugins between them, need it.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from converters.errors import UsageError
from converters.support import machine

# About what an export holds for each tensor, from its plan to its manifest.
BYTES_PER_TENSOR = 3000
# Small requests add up to this much before the process is measured again.
_UNMEASURED_BYTES = 2_000_000
_MANY_OBJECTS = 200_000


@dataclass
class _Ceiling:
    nbytes: int
    refusal: Callable[[int], UsageError]
    # The size that the process is likely to reach.
    expected: int = 0
    unmeasured: int = 0


_ceiling: ContextVar[_Ceiling | None] = ContextVar("ceiling", default=None)


@contextmanager
def at_most(nbytes: int, refusal: Callable[[int], UsageError]) -> Iterator[None]:
    """Inside, `require` keeps the process below `nbytes`. `refusal` makes the error from the size that would do."""
    token = _ceiling.set(_Ceiling(nbytes, refusal))
    try:
        with explaining_exhaustion(), _collector_paused():
            yield
    finally:
        _ceiling.reset(token)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Planning makes millions of objects that all stay alive, and Python would search them for cycles many times."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if gc.get_count()[0] > _MANY_OBJECTS and not gc.get_freeze_count():
            # This moves them all among the old objects, which are seldom searched.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()


@contextmanager
def explaining_exhaustion() -> Iterator[None]:
    """Turns MemoryError, which a limit such as `ulimit -v` causes, into an error for the user."""
    try:
        yield
    except MemoryError:
        raise UsageError(
            "The system refused the memory that describing this checkpoint takes. "
            "Raise the process's limit (`ulimit -v`), or use a machine with more memory."
        ) from None


def expect(nbytes: int) -> None:
    """Notes that about this much more will be needed in all, so that a refusal names a limit that also does later."""
    if nbytes > _UNMEASURED_BYTES and (ceiling := _ceiling.get()):
        ceiling.expected = max(ceiling.expected, machine.resident_bytes() + nbytes)


def require(nbytes: int) -> None:
    """Raises UsageError if this much more would take the process past its limit."""
    ceiling = _ceiling.get()
    if ceiling is None:
        return
    ceiling.unmeasured += nbytes
    if ceiling.unmeasured < _UNMEASURED_BYTES:
        return
    ceiling.unmeasured = 0
    resident = machine.resident_bytes()
    if resident + nbytes > ceiling.nbytes:
        # What is built from a thing takes about as much again.
        raise ceiling.refusal(max(ceiling.expected, resident + 2 * nbytes))
