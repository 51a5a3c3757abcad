"""Progress and notices on stderr, for those who ask for them."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from converters.support.text import counted, printable, size_text

Advance = Callable[[int], object]

_LOG_SECONDS = 30

# Those that `warn` reaches. The last one prints.
_listeners: list["Reporter"] = []


def warn(text: str) -> None:
    """Gives a notice from code that has no reporter, such as a request that waits for an outage to end."""
    for listener in _listeners[-1:]:
        listener.line(f"note: {text}")


class Reporter:
    """Prints nothing if it is quiet, as it is by default in the library."""

    def __init__(self, is_quiet: bool) -> None:
        self._is_quiet = is_quiet
        self._said: set[str] = set()

    def notice(self, text: str) -> None:
        """Says each thing once, however many steps it holds for."""
        if not self._is_quiet and text not in self._said:
            self._said.add(text)
            self.line(f"note: {text}")

    def notices(self, texts: Iterable[str]) -> None:
        for text in texts:
            self.notice(text)

    def line(self, text: str) -> None:
        if not self._is_quiet and sys.stderr:
            from tqdm import tqdm

            with _despite_a_broken_stream():
                tqdm.write(printable(text), sys.stderr, nolock=True)

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Prints what `warn` is told meanwhile."""
        _listeners.append(self)
        try:
            yield
        finally:
            _listeners.remove(self)

    @contextmanager
    def progress(self, total: int, unit: str = "B") -> Iterator[Advance]:
        """Gives a function that any thread may call with the amount that it has done."""
        if self._is_quiet:
            yield lambda _: None
        elif _is_terminal():
            with self.listening(), _bar(total, unit) as advance:
                yield advance
        else:
            with self.listening():
                yield _LogLines(total, unit, self.line).advance


class _LogLines:
    """Progress for a log, which cannot redraw a bar: a plain line now and then."""

    def __init__(self, total: int, unit: str, write: Callable[[str], None]) -> None:
        self._total = total
        self._unit = unit
        self._write = write
        self._done = 0
        self._started = self._last_line = time.monotonic()
        self._lock = threading.Lock()

    def advance(self, amount: int) -> None:
        with self._lock:
            self._done += amount
            now = time.monotonic()
            if self._done and now - self._last_line >= _LOG_SECONDS:
                self._last_line = now
                self._write(self._text(now - self._started))

    def _text(self, seconds: float) -> str:
        if self._unit == "B":
            amounts = f"{size_text(self._done)} of {size_text(self._total)}"
        else:
            amounts = f"{self._done} of {counted(self._total, self._unit)}"
        share = self._done / max(self._total, self._done)
        left = timedelta(seconds=round(seconds / share - seconds))
        return f"progress: {amounts} ({share:.0%}), about {left} left"


@contextmanager
def _bar(total: int, unit: str) -> Iterator[Advance]:
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[type-arg]
        # Otherwise tqdm starts a thread of its own.
        monitor_interval = 0

    # tqdm's own lock would bring in multiprocessing.
    Bar.set_lock(threading.RLock())
    lock = threading.Lock()
    with Bar(total=total, unit=unit, unit_scale=unit == "B", miniters=1, file=sys.stderr) as bar:

        def advance(amount: int) -> None:
            with lock, _despite_a_broken_stream():
                bar.update(amount)

        yield advance


def _is_terminal() -> bool:
    with _despite_a_broken_stream():
        return bool(sys.stderr and sys.stderr.isatty())
    return False


def _despite_a_broken_stream() -> suppress:
    """A full stream raises the first, and a closed one the second."""
    return suppress(OSError, ValueError)
