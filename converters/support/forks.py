"""tensorstore aborts or hangs in a forked child once the parent has used it. This refuses such a child instead."""

import faulthandler
import os
import resource
import signal
import sys
from functools import cache

from converters.errors import UsageError

_TRIAL_SECONDS = 10
_has_inherited_tensorstore = False


def watch() -> None:
    """Has every later fork noticed."""
    os.register_at_fork(after_in_child=_note_fork)


def require_usable_tensorstore() -> None:
    if _has_inherited_tensorstore and not _survives_a_trial():
        raise UsageError(
            "This process was forked from one that had used tensorstore, which then no longer works. "
            'Start it with multiprocessing.get_context("spawn"), or use threads.'
        )


def _note_fork() -> None:
    global _has_inherited_tensorstore
    _has_inherited_tensorstore = "tensorstore" in sys.modules
    _survives_a_trial.cache_clear()


@cache
def _survives_a_trial() -> bool:
    """Uses tensorstore in a throwaway child. Nothing else tells a parent that used it from one that imported it."""
    child = os.fork()
    if child:
        return os.waitpid(child, 0)[1] == 0
    try:
        # An abort must leave neither a message nor a core file, and a hang must end.
        faulthandler.disable()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_TRIAL_SECONDS)
        import tensorstore

        tensorstore.KvStore.open({"driver": "ocdbt", "base": "memory://"}).result()["key"] = b"value"
        os._exit(0)
    finally:
        os._exit(1)
