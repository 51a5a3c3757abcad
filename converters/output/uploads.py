"""Uploads finished files in the background, while later ones are written."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from converters.support import stopping

_POLL_SECONDS = 0.02


class Uploads:
    """A queue of uploads. Whoever next waits for it gets the error of one that failed."""

    def __init__(self, files_at_once: int) -> None:
        self._executor = ThreadPoolExecutor(files_at_once, "ckpt-convert-upload")
        # Those that have not yet been seen to succeed.
        self._uploads: list[Future[None]] = []
        self._lock = threading.Lock()
        self._stopped = threading.Event()

    def add(self, upload: Callable[[], None]) -> None:
        with self._lock:
            self._uploads.append(self._executor.submit(self._run, upload))

    def _run(self, upload: Callable[[], None]) -> None:
        with stopping.when(self._stopped.is_set):
            upload()

    def wait_until_at_most(self, allowed: int) -> None:
        """Returns once no more than this many are running or queued."""
        while True:
            if self._stopped.is_set():
                raise InterruptedError("stopped")
            if self._count_unfinished() <= allowed:
                return
            self._stopped.wait(_POLL_SECONDS)

    def _count_unfinished(self) -> int:
        """Raises if one has failed. Forgets those that have succeeded, of which there may be many thousands."""
        with self._lock:
            unfinished = []
            for upload in self._uploads:
                if upload.done():
                    upload.result()
                else:
                    unfinished.append(upload)
            self._uploads = unfinished
            return len(unfinished)

    def stop(self) -> None:
        """Ends every wait, and the running uploads."""
        self._stopped.set()

    def close(self) -> None:
        """Stops, and returns once nothing is being uploaded."""
        self.stop()
        self._executor.shutdown(cancel_futures=True)
