"""The `convert` command: argument parsing and printing."""

import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from types import FrameType

from converters.errors import ConversionError
from converters.support.reporting import Reporter

from .arguments import parser


class _Stopped(KeyboardInterrupt):
    """Ctrl-C or SIGTERM. Its argument is the signal's number."""


def _stop(number: int, frame: FrameType | None) -> None:
    # A second signal must not cut the clean-up short.
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.SIG_IGN)
    raise _Stopped(number)


def main(argv: Sequence[str] | None = None) -> int:
    # NumPy's BLAS would start a thread per core, and nothing here multiplies matrices with it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Planning makes many objects that all stay alive, and the collector would walk them again and again.
    gc.set_threshold(50_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = vars(parser().parse_args(argv))
    run = arguments.pop("run")
    previous = {number: signal.signal(number, _stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with Reporter(bool(arguments.get("quiet"))).listening():
            status: int = run(**arguments)
        sys.stdout.flush()
        return status
    except ConversionError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    except _Stopped as stop:
        print("Stopped.", *getattr(stop, "__notes__", ()), file=sys.stderr)
        return 128 + int(stop.args[0])
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
