"""The share of an export that holds the GIL, and the speed-up that this allows: gil.py [SRC [OPTION ...]]

Needs Linux and a C compiler, for gil_timer.c. It counts CPU time, so other programs disturb it little. One worker is
used unless the options give --workers. Without SRC it exports the Llama of exports.py.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from exports import LLAMA
from measure import HERE, Command, convert, python, run, scratch

ROUNDS = 3


class Seconds(NamedTuple):
    # Of the workers, which move the bytes.
    held: float
    moving: float
    # Of the main thread: start-up, planning and publishing.
    serial: float

    @property
    def share(self) -> float:
        return self.held / self.moving


def timed(command: Command, timer: Path, output: Path) -> Seconds:
    shutil.rmtree(output, ignore_errors=True)
    environment = os.environ | {"LD_PRELOAD": str(timer)}
    result = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(f"{command} failed:\n{result.stderr}")
    seconds = Seconds(*map(float, result.stderr.splitlines()[-1].split()))
    if not seconds.held:
        sys.exit("gil_timer.c does not recognize this Python's GIL.")
    return seconds


def speed_up(share: float, cores: int) -> float:
    """Amdahl's law, with the time under the GIL as the serial part."""
    return 1 / (share + (1 - share) / cores)


def main(arguments: list[str]) -> None:
    with scratch(gigabytes=6) as folder:
        timer, output = folder / "gil_timer.so", folder / "out"
        run(["cc", "-O2", "-shared", "-fPIC", HERE / "gil_timer.c", "-o", timer, "-ldl"])
        if not arguments:
            run(python("workloads.py", "llama", folder / "source"))
            arguments = [str(folder / "source"), *(f"--set={setting}" for setting in LLAMA)]
        source, *options = arguments
        command = convert("orbax2hf", source, output, "--workers=1", "--no-sync", *options)
        rounds = sorted((timed(command, timer, output) for _ in range(ROUNDS)), key=lambda seconds: seconds.share)
    median = rounds[ROUNDS // 2]
    shares = ", ".join(f"{seconds.share:.1%}" for seconds in rounds)
    speed_ups = ", ".join(f"{speed_up(median.share, cores):.0f}x on {cores}" for cores in (26, 64, 200))
    print(f"Moving the bytes takes {median.moving:.1f} CPU s, and {median.share:.1%} of that holds the GIL ({shares}).")
    print(f"That allows at most {speed_ups} cores.")
    print(f"Start-up, planning and publishing are not counted. They take {median.serial:.1f} CPU s.")


if __name__ == "__main__":
    main(sys.argv[1:])
