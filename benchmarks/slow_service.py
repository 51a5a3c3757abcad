"""An emulated bucket behind a slow link: slow_service.py SCHEME BYTES_PER_SECOND.

Prints the link's port and the emulator's own, and serves until its input ends.
"""

import re
import sys
import threading
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
import emulators

LATENCY_SECONDS = 0.05
_BLOCK = 128 << 10


class SlowLink(emulators.Forwarder):
    """Delays each request, and moves each connection's bytes at a fixed rate."""

    rate = 0.0

    def receive(self, size: int) -> bytes:
        time.sleep(LATENCY_SECONDS)
        started, blocks = time.perf_counter(), []
        for offset in range(0, size, _BLOCK):
            blocks.append(self.rfile.read(min(_BLOCK, size - offset)))
            self._wait_for(started, offset + len(blocks[-1]))
        return b"".join(blocks)

    def send(self, answer: bytes) -> None:
        started = time.perf_counter()
        for offset in range(0, len(answer), _BLOCK):
            block = answer[offset : offset + _BLOCK]
            self._wait_for(started, offset + len(block))
            self.wfile.write(block)

    def _wait_for(self, started: float, nbytes: int) -> None:
        time.sleep(max(0, started + nbytes / self.rate - time.perf_counter()))


class Ranges:
    """Cuts ranges from a copy of each object. The emulators would go through the whole object for every one."""

    def __init__(self) -> None:
        self._objects: dict[str, bytes] = {}
        self._lock = threading.Lock()

    def answer(self, request: SlowLink, body: bytes) -> tuple[int, list[tuple[str, str]], bytes]:
        span = re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))
        # Only the lease changes once it is written.
        if span is None or request.path.partition("?")[0].endswith("lease"):
            return request.ask_emulator(body)
        with self._lock:
            if request.path not in self._objects:
                del request.headers["Range"]
                self._objects[request.path] = request.ask_emulator(body)[2]
        whole, first, last = self._objects[request.path], int(span[1]), int(span[2])
        return 206, [("Content-Range", f"bytes {first}-{last}/{len(whole)}")], whole[first : last + 1]


if __name__ == "__main__":
    SlowLink.rate = float(sys.argv[2])
    with emulators.emulator(sys.argv[1], SlowLink) as link:
        link.answer = Ranges().answer
        print(link.server_port, link.emulator_port, flush=True)
        sys.stdin.read()
