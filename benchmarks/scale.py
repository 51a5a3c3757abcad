"""Exports at the extremes: scale.py [large] [many]. Linux only."""

import os
import shutil
import sys
import time
from pathlib import Path

from measure import convert, python, run, scratch

BLOCK = 1 << 24
OPTIONS = ["--dtype=bf16", "--set=rope_theta=1e6", "--set=max_position_embeddings=4096"]


def files(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def forget(folder: Path) -> None:
    """Drops the folder from the page cache."""
    os.sync()
    for path in files(folder):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def disk_alone(source: Path, nbytes: int, target: Path) -> float:
    """Reads the source's files, then writes and flushes as many bytes as the export has."""
    forget(source)
    started, block = time.perf_counter(), bytearray(os.urandom(BLOCK))
    for path in files(source):
        with path.open("rb", buffering=0) as file:
            while file.readinto(block):
                pass
    with target.open("wb", buffering=0) as file:
        for _ in range(nbytes // BLOCK):
            file.write(block)
        os.fsync(file.fileno())
    seconds = time.perf_counter() - started
    target.unlink()
    return seconds


def large() -> None:
    print("\n| Arrays | Time | Per GB | The disk alone, per GB | Peak memory |\n|--:|--:|--:|--:|--:|")
    for size in ("tenth", "full"):
        with scratch(gigabytes=50 if size == "full" else 6) as folder:
            source, output = folder / "source", folder / "out"
            run(python("synthetic.py", "write", size, source))
            forget(source)
            cost = run(convert("orbax2hf", source, output, "--mapping=maxtext-qwen3", *OPTIONS))
            run(python("synthetic.py", "check", size, output))
            written = sum(path.stat().st_size for path in files(output))
            shutil.rmtree(output)
            disk, gigabytes = disk_alone(source, written, folder / "plain"), 2 * written / 1e9
            times = f"{cost.seconds:.1f} s | {cost.seconds / gigabytes:.2f} s | {disk / gigabytes:.2f} s"
            print(f"| {gigabytes:.1f} GB | {times} | {cost.megabytes:,.0f} MB |", flush=True)


def many() -> None:
    cases = {
        "experts-tenth": "10,000 tensors from stacked experts",
        "experts": "100,000 tensors from stacked experts",
        "chunks-tenth": "410 chunks per array",
        "chunks": "4,096 chunks per array",
    }
    print("\n| Checkpoint | `inspect` | `--dry-run` | Export | Peak memory |\n|---|--:|--:|--:|--:|")
    for size, title in cases.items():
        with scratch(gigabytes=1) as folder:
            run(python("synthetic.py", "write", size, folder / "source"))
            time_commands(title, folder, "--mapping=maxtext-qwen3" + "-moe" * size.startswith("experts"), *OPTIONS)
            run(python("synthetic.py", "check", size, folder / "out"))
    for count in (10_000, 100_000):
        with scratch(gigabytes=1) as folder:
            run(python("separate.py", folder / "source", count))
            time_commands(f"{count:,} separate arrays", folder)


def time_commands(title: str, folder: Path, *options: str) -> None:
    export = convert("orbax2hf", folder / "source", folder / "out", *options)
    costs = [run(convert("inspect", folder / "source")), run([*export, "--dry-run"]), run(export)]
    times = " | ".join(f"{cost.seconds:.1f} s" for cost in costs)
    print(f"| {title} | {times} | {costs[-1].megabytes:,.0f} MB |", flush=True)


if __name__ == "__main__":
    for case in sys.argv[1:] or ["many", "large"]:
        {"large": large, "many": many}[case]()
