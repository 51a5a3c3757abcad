"""The share of an export that holds the GIL, and the speed-up that this allows: gil.py [SRC [OPTION ...]]

Needs py-spy on PATH. It samples an export with one worker, so that no time is spent waiting for the GIL: once
counting every sample, and once only those that hold the GIL. Without SRC it exports the Llama of exports.py.
"""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from exports import LLAMA
from measure import Command, convert, python, run, scratch

RATE, ROUNDS = 500, 3
# Every stack of a worker passes through this frame, and that of the main thread through the second while it waits.
WORKING, WAITING = "_work (", "work_through ("


class Seconds(NamedTuple):
    moving: float
    # Start-up, planning and publishing, which one thread does.
    serial: float


def sampled(command: Command, folder: Path, which: str) -> Seconds:
    shutil.rmtree(folder / "out", ignore_errors=True)
    stacks = folder / "stacks"
    # Pausing the process for each sample would slow the very code that is measured.
    record = ["py-spy", "record", which, "--nonblocking", "--format=raw", f"--rate={RATE}", f"--output={stacks}", "--"]
    # py-spy's own exit status says nothing of the export's.
    subprocess.run([*record, *map(str, command)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=False)
    if not (folder / "out").exists():
        sys.exit(f"{command} failed")
    moving = serial = 0
    for line in stacks.read_text().splitlines():
        stack, _, count = line.rpartition(" ")
        if WORKING in stack:
            moving += int(count)
        elif WAITING not in stack and not stack.startswith("_bootstrap"):
            serial += int(count)
    return Seconds(moving / RATE, serial / RATE)


def speed_up(share: float, cores: int) -> float:
    """Amdahl's law, with the time under the GIL as the serial part."""
    return 1 / (share + (1 - share) / cores)


def main(arguments: list[str]) -> None:
    with scratch(gigabytes=6) as folder:
        if not arguments:
            run(python("workloads.py", "llama", folder / "source"))
            arguments = [str(folder / "source"), *(f"--set={setting}" for setting in LLAMA)]
        command = convert("orbax2hf", arguments[0], folder / "out", *arguments[1:], "--workers=1", "--no-sync")
        rounds = [(sampled(command, folder, "--idle"), sampled(command, folder, "--gil")) for _ in range(ROUNDS)]
    moving = sum(every.moving for every, _ in rounds) / ROUNDS
    serial = sum(every.serial for every, _ in rounds) / ROUNDS
    share = sum(held.moving for _, held in rounds) / ROUNDS / moving
    print(f"Moving the bytes takes {moving:.1f} s, and {share:.1%} of that holds the GIL.")
    print(f"That allows {speed_up(share, 64):.0f}x on 64 cores, and {speed_up(share, 200):.0f}x on 200.")
    print(f"Start-up, planning and publishing are not counted. They take {serial:.1f} s.")


if __name__ == "__main__":
    main(sys.argv[1:])
