"""The `convert` command: argument parsing and printing."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from types import FrameType
from typing import Self

from converters.errors import ConversionError, OutputError, reason
from converters.support.refusals import explaining_refusals
from converters.support.reporting import Reporter

from . import commands, streams
from .arguments import parser

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# The outcome of these commands is in their files and their status, so it survives the loss of what they print.
_ACTIONS = (commands.export, commands.batch, commands.hf2orbax, commands.verify, commands.push)


def main(argv: Sequence[str] | None = None) -> int:
    # NumPy's BLAS would start a thread per core, and the engine has workers of its own.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Planning makes many objects that all stay alive, and the collector would walk them again and again.
    gc.set_threshold(50_000)
    streams.protect()
    arguments = vars(parser().parse_args(argv))
    run = arguments.pop("run")
    with _StoppingSignals() as signals:
        try:
            with explaining_refusals(), Reporter(bool(arguments.get("quiet"))).listening():
                status: int = run(**arguments)
            lost = streams.flush_stdout()
        except ConversionError as error:
            print(f"error: {error}", file=sys.stderr)
            return error.exit_status
        except KeyboardInterrupt as stop:
            print("Stopped.", *getattr(stop, "__notes__", ()), file=sys.stderr)
            return 128 + signals.received
    if lost is None:
        return status
    if run in _ACTIONS and not arguments.get("dry_run"):
        print(f"note: The command ran to its end, but its result was not printed: {reason(lost)}.", file=sys.stderr)
        return status
    if isinstance(lost, BrokenPipeError):
        # The reader has left, as `head` does.
        return 128 + signal.SIGPIPE
    print(f"error: Cannot print the result: {reason(lost)}. Send it somewhere else.", file=sys.stderr)
    return OutputError.exit_status


class _StoppingSignals:
    """Inside, each of them raises KeyboardInterrupt. Ray replaces that with its own, so the number is kept here."""

    def __enter__(self) -> Self:
        self.received: int = signal.SIGINT
        self._previous = {number: signal.signal(number, self._stop) for number in _STOPPING}
        if self._previous[signal.SIGHUP] == signal.SIG_IGN:
            # As under nohup.
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _stop(self, number: int, frame: FrameType | None) -> None:
        # A second signal must not cut the clean-up short.
        for each in _STOPPING:
            signal.signal(each, signal.SIG_IGN)
        self.received = number
        raise KeyboardInterrupt
