"""Standard output and standard error that never fail, so that a closed or full log cannot end an export."""

import io
import os
import sys
from typing import Any, TextIO


class _Forgiving(io.FileIO):
    """Drops what it cannot write, and remembers why."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return os.write(self.fileno(), data)
        except OSError as error:
            self.error = error
            return len(data)


def protect() -> None:
    """Replaces the process's own two streams. Those that a calling program has redirected stay as they are."""
    _fill_closed_descriptors()
    if sys.stdout is sys.__stdout__:
        sys.stdout = _forgiving(1, sys.stdout)
    if sys.stderr is sys.__stderr__:
        sys.stderr = _forgiving(2, sys.stderr)


def flush_stdout() -> OSError | None:
    """Returns why some of the output was lost, if any was."""
    sys.stdout.flush()
    raw = getattr(getattr(sys.stdout, "buffer", None), "raw", None)
    return raw.error if isinstance(raw, _Forgiving) else None


def _fill_closed_descriptors() -> None:
    """A weight file could otherwise be opened as descriptor 2, and get a library's warning written into it."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def _forgiving(descriptor: int, original: TextIO | None) -> TextIO:
    buffer = io.BufferedWriter(_Forgiving(descriptor, "w", closefd=False))
    encoding = original.encoding if original else None
    return io.TextIOWrapper(buffer, encoding, errors="backslashreplace", line_buffering=True)
