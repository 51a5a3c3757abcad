"""When a failed request is sent again. One policy serves every service, whose libraries' own retries are off."""

import random
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from converters.storage.service import Unavailable
from converters.support import reporting, stopping

R = TypeVar("R")

# An outage of ten minutes, and time to notice that it is over.
OUTAGE_SECONDS = 660
FIRST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 8
# A single 503 is routine, and not worth a line.
QUIET_SECONDS = 3
_SECONDS_BETWEEN_NOTICES = 60
# For a service that has already been waited for in vain.
_ATTEMPTS_WHILE_DOWN = 3


class Retries:
    """Shared by all requests to one bucket, so that they report an outage once and give up together."""

    def __init__(self, bucket_url: str) -> None:
        self._bucket_url = bucket_url
        self._is_down = False
        self._next_notice = 0.0
        self._lock = threading.Lock()

    def run(self, request: Callable[[], R]) -> R:
        """Sends a request until the service gives a real answer. Raises Unavailable if the outage lasts too long."""
        started = time.monotonic()
        pause = FIRST_PAUSE_SECONDS
        attempts = 0
        while True:
            stopping.check()
            attempts += 1
            try:
                answer = request()
            except Unavailable as error:
                stopping.check()
                self._give_up_or_report(error, attempts, time.monotonic() - started)
            else:
                self._is_down = False
                return answer
            # At random, so that the requests do not all come back at the same moment.
            stopping.sleep(random.uniform(pause / 2, pause))
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)

    def _give_up_or_report(self, error: Unavailable, attempts: int, waited: float) -> None:
        minutes = f"{OUTAGE_SECONDS / 60:.0f} minutes"
        has_waited_enough = attempts >= _ATTEMPTS_WHILE_DOWN if self._is_down else waited >= OUTAGE_SECONDS
        if has_waited_enough:
            self._is_down = True
            raise Unavailable(f"gave up after {minutes} in which {error}") from error
        if waited >= QUIET_SECONDS and self._is_notice_due():
            reporting.warn(f"Waiting for {self._bucket_url}: {error}. Trying again for up to {minutes} in all.")

    def _is_notice_due(self) -> bool:
        with self._lock:
            now = time.monotonic()
            if now < self._next_notice:
                return False
            self._next_notice = now + _SECONDS_BETWEEN_NOTICES
            return True
