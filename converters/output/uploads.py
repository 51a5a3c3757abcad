"""Uploads finished files in the background, while later ones are written."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

_POLL_SECONDS = 0.02


class Uploads:
    """A queue that runs one upload at a time. Whoever next waits for it gets the error of one that failed."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1, "ckpt-convert-upload")
        self._uploads: list[Future[None]] = []
        self._stopped = threading.Event()

    def add(self, upload: Callable[[], None]) -> None:
        self._uploads.append(self._executor.submit(upload))

    def wait_until_at_most(self, allowed: int) -> None:
        """Returns once no more than this many are running or queued."""
        while True:
            self.raise_if_stopped()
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

    def raise_if_stopped(self) -> None:
        if self._stopped.is_set():
            raise InterruptedError("stopped")

    def stop(self) -> None:
        """Ends every wait, and the running upload at its next part."""
        self._stopped.set()

    def close(self) -> None:
        """Stops, and returns once nothing is being uploaded."""
        self.stop()
        self._executor.shutdown(cancel_futures=True)
