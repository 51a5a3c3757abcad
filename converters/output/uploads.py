"""Uploads finished files in the background, while later ones are written."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from converters.support import stopping

_POLL_SECONDS = 0.02
# The second file's parts take the connections that the first one's last parts leave idle.
_FILES_AT_ONCE = 2


class Uploads:
    """A queue of uploads. Whoever next waits for it gets the error of one that failed."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(_FILES_AT_ONCE, "ckpt-convert-upload")
        self._uploads: list[Future[None]] = []
        self._stopped = threading.Event()

    def add(self, upload: Callable[[], None]) -> None:
        self._uploads.append(self._executor.submit(self._run, upload))

    def _run(self, upload: Callable[[], None]) -> None:
        with stopping.when(self._stopped.is_set):
            upload()

    def wait_until_at_most(self, allowed: int) -> None:
        """Returns once no more than this many are running or queued."""
        while True:
            if self._stopped.is_set():
                raise InterruptedError("stopped")
            # Counted first, so that an upload which fails just now is not taken for a success.
            unfinished = [upload for upload in self._uploads if not upload.done()]
            self._raise_if_one_failed()
            if len(unfinished) <= allowed:
                return
            self._stopped.wait(_POLL_SECONDS)

    def _raise_if_one_failed(self) -> None:
        for upload in self._uploads:
            if upload.done():
                upload.result()

    def stop(self) -> None:
        """Ends every wait, and the running uploads."""
        self._stopped.set()

    def close(self) -> None:
        """Stops, and returns once nothing is being uploaded."""
        self.stop()
        self._executor.shutdown(cancel_futures=True)
