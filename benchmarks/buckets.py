"""Reads, uploads and verifies through a slow link, beside 16 plain connections: buckets.py [--rate MB/s] [s3] [gs].

Exits with 1 if a command reaches less than 80% of their speed, or takes more memory than it was given.
"""

import argparse
import http.client
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from measure import convert, python, run, scratch
from slow_service import emulators

CONNECTIONS = 16
NBYTES = 256 << 20
# Each small chunk in flight takes a worker and a decoder, so those are read at the default --max-memory.
LITTLE_MEGABYTES, DEFAULT_MEGABYTES = 400, 2000
TARGET = 0.8
CHUNK_BYTES = {"one-chunk": NBYTES, "small-chunks": 1 << 20}
# No client may look for a cloud's metadata service, or use this machine's credentials.
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "NO_GCE_CHECK": "true",
    "GCE_METADATA_HOST": "127.0.0.1:1",
    "GCE_METADATA_IP": "127.0.0.1:1",
}


class Endpoint(NamedTuple):
    """A port that is spoken to in plain HTTP."""

    scheme: str
    port: int

    def put(self, key: str, file: Path) -> None:
        bucket = emulators.BUCKET
        if self.scheme == "s3":
            method, path = "PUT", f"/{bucket}/{key}"
        else:
            method, path = "POST", f"/upload/storage/v1/b/{bucket}/o?uploadType=media&name={key}"
        headers = {"Content-Type": "application/octet-stream", "Content-Length": str(file.stat().st_size)}
        with file.open("rb") as body:
            self._request(method, path, body, headers)

    def get(self, key: str) -> None:
        bucket = emulators.BUCKET
        path = f"/{bucket}/{key}" if self.scheme == "s3" else f"/download/storage/v1/b/{bucket}/o/{key}?alt=media"
        self._request("GET", path, None, {"Authorization": "AWS test:test"})

    def _request(self, method: str, path: str, body: object, headers: dict[str, str]) -> None:
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, blocksize=1 << 18)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            if response.status != 200:
                sys.exit(f"{method} {path} was answered with {response.status}.")
            while response.read(1 << 18):
                pass


@contextmanager
def slow_service(scheme: str, rate: float) -> Iterator[tuple[Endpoint, Endpoint]]:
    """Gives the slow link, and the emulator behind it. They run apart, so that their memory is not counted."""
    command = list(map(str, python("slow_service.py", scheme, rate)))
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        link, direct = (Endpoint(scheme, int(port)) for port in server.stdout.readline().split())
        os.environ.update(emulators.settings(scheme, link.port))
        yield link, direct


def plain_seconds(transfer: Callable[[str], None]) -> float:
    """Each connection moves its share of the bytes in a single request."""
    started = time.perf_counter()
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        list(pool.map(transfer, [f"plain-{number}" for number in range(CONNECTIONS)]))
    return time.perf_counter() - started


def compare(label: str, command: list[object], plain: float, megabytes: int = LITTLE_MEGABYTES) -> bool:
    """Prints one row. Returns whether the command met the target."""
    cost = run([*command, f"--max-memory={megabytes}MB"])
    share = plain / cost.seconds
    print(f"| {label} | {plain:.1f} s | {cost.seconds:.1f} s | {share:.0%} | {cost.megabytes:.0f} MB |", flush=True)
    return share >= TARGET and cost.megabytes <= megabytes


def measure_service(scheme: str, rate: float, folder: Path) -> Iterator[bool]:
    url, name = f"{scheme}://{emulators.BUCKET}", {"s3": "S3", "gs": "GCS"}[scheme]
    with slow_service(scheme, rate) as (link, direct):
        plain_upload = plain_seconds(lambda key: link.put(key, folder / "share"))
        plain_read = plain_seconds(link.get)
        for source, chunk_bytes in CHUNK_BYTES.items():
            for file in filter(Path.is_file, (folder / source).rglob("*")):
                direct.put(file.relative_to(folder).as_posix(), file)
            export = convert("orbax2hf", f"{url}/{source}", folder / "out", "--mapping=raw", "--no-sync")
            megabytes = LITTLE_MEGABYTES if chunk_bytes == NBYTES else DEFAULT_MEGABYTES
            yield compare(f"{name}: reading chunks of {chunk_bytes >> 20} MiB", export, plain_read, megabytes)
            shutil.rmtree(folder / "out")
        export = convert("orbax2hf", folder / "one-chunk", f"{url}/out", "--mapping=raw")
        yield compare(f"{name}: uploading", export, plain_upload)
        yield compare(f"{name}: verifying", convert("verify", f"{url}/out"), plain_read)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("schemes", nargs="*", default=["s3", "gs"])
    parser.add_argument("--rate", type=float, default=0.5, help="MB/s for each connection")
    arguments = parser.parse_args()
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_"))]:
        del os.environ[name]
    os.environ.update(OFFLINE)
    with scratch(gigabytes=2) as folder:
        for source, chunk_bytes in CHUNK_BYTES.items():
            run(python("workloads.py", "noise", folder / source, chunk_bytes))
        (folder / "share").write_bytes(os.urandom(NBYTES // CONNECTIONS))
        print("| | 16 plain connections | ckpt-convert | Share of their speed | Peak memory |\n|---|--:|--:|--:|--:|")
        met = [each for scheme in arguments.schemes for each in measure_service(scheme, arguments.rate * 1e6, folder)]
    if not all(met):
        sys.exit("A command was too slow, or took too much memory.")


if __name__ == "__main__":
    main()
