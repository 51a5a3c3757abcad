"""Progress and notices on stderr, for those who ask for them."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from converters.support.text import printable

Advance = Callable[[int], object]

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
        if not self._is_quiet:
            from tqdm import tqdm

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
            return
        from tqdm import tqdm

        # tqdm's own lock would bring in multiprocessing, and a log wants few lines.
        tqdm.set_lock(threading.RLock())
        interval = 0.1 if sys.stderr.isatty() else 10
        lock = threading.Lock()
        with tqdm(total=total, unit=unit, unit_scale=unit == "B", mininterval=interval, file=sys.stderr) as bar:

            def advance(amount: int) -> None:
                with lock:
                    bar.update(amount)

            with self.listening():
                yield advance
