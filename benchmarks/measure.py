"""Times whole processes. Imports nothing large: a child's peak memory starts from its parent's."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
Command = Sequence[object]


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def python(script: str, *arguments: object, interpreter: str = sys.executable) -> list[object]:
    return [interpreter, HERE / script, *arguments]


def convert(*arguments: object) -> list[object]:
    return [sys.executable, "-m", "converters", *arguments, "--quiet"]


def run(command: Command) -> Cost:
    with tempfile.TemporaryFile() as errors:
        started = time.perf_counter()
        child = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            errors.seek(0)
            sys.exit(f"{command} failed:\n{errors.read().decode()[-3000:]}")
    return Cost(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)


def medians(
    commands: Mapping[str, Command], output: Path, rounds: int = 3, leftovers: Sequence[Path] = ()
) -> dict[str, Cost]:
    """The commands take turns, so that a slow spell hits them all. Each starts without `output` and the `leftovers`."""
    costs: dict[str, list[Cost]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            shutil.rmtree(output, ignore_errors=True)
            for file in leftovers:
                file.unlink(missing_ok=True)
            costs[name].append(run(command))
    return {name: Cost(*map(statistics.median, zip(*each, strict=True))) for name, each in costs.items()}


def report(title: str, costs: Mapping[str, Cost]) -> None:
    print(f"\n| {title} | Time | Peak memory |\n|---|--:|--:|")
    for name, cost in costs.items():
        print(f"| {name} | {cost.seconds:.1f} s | {cost.megabytes:,.0f} MB |", flush=True)


@contextmanager
def scratch(gigabytes: float) -> Iterator[Path]:
    """A folder under TMPDIR, deleted afterwards."""
    if shutil.disk_usage(tempfile.gettempdir()).free < gigabytes * 1e9:
        sys.exit(f"This needs {gigabytes} GB free in {tempfile.gettempdir()}. TMPDIR chooses another place.")
    with tempfile.TemporaryDirectory(prefix="ckpt-convert-bench-") as folder:
        yield Path(folder)
