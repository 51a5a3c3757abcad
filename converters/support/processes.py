"""Tells whether the process that left a claim has died, which only its own machine can."""

import hashlib
import os
import socket
import uuid
from contextlib import suppress


def this_machine() -> str:
    """A label that is equal where process numbers mean the same. It is a hash, so as not to publish the host's name."""
    namespace = ""
    with suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    return hashlib.sha256(f"{socket.gethostname()} {uuid.getnode()} {namespace}".encode()).hexdigest()[:16]


def is_running(pid: int) -> bool:
    try:
        # Signal 0 only asks whether the process exists.
        os.kill(pid, 0)
    except PermissionError:
        return True
    except (ProcessLookupError, OverflowError):
        return False
    return True
