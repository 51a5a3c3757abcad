"""Writes released/: batches exported by version 0.1.0. Its one argument is that version's `convert` program."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

DATA = Path(__file__).resolve().parent
RELEASED = DATA / "released"

for name, (source, *options) in json.loads((RELEASED / "batches.json").read_text()).items():
    shutil.rmtree(RELEASED / "exports" / name, ignore_errors=True)
    command = [sys.argv[1], "batch", source, f"exports/{name}/{{step}}", *options]
    subprocess.run(command, cwd=RELEASED, check=True)
