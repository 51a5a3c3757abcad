"""Kills an export that replaces another at 100 random moments, and reports what each left at the destination."""

import collections
import hashlib
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

from measure import convert, python, run, scratch


def digest(folder: Path) -> str:
    files = sorted(folder.iterdir()) if folder.exists() else []
    return " ".join(f"{file.name} {hashlib.sha256(file.read_bytes()).hexdigest()}" for file in files)


def main() -> None:
    moments, outcomes = random.Random(0), collections.Counter[str]()
    with scratch(gigabytes=1) as folder:
        source, old, output = folder / "source", folder / "old", folder / "out"
        run(python("synthetic.py", "write", "chunks-tenth", source))
        export = convert("orbax2hf", source, output, "--mapping=raw", "--max-shard-size=10MB", "--overwrite")
        run([*export, "--dtype=fp16"])
        shutil.copytree(output, old)
        seconds = run(export).seconds
        states = {digest(old): "the old export", digest(output): "the new export", "": "absent"}
        for _ in range(100):
            shutil.rmtree(output, ignore_errors=True)
            shutil.copytree(old, output)
            with subprocess.Popen(list(map(str, export))) as child:
                time.sleep(moments.uniform(0.2, 1.1) * seconds)
                child.kill()
            outcomes[states.get(digest(output), "DAMAGED")] += 1
        run(export)
        print(dict(outcomes))
        if outcomes["DAMAGED"] or states.get(digest(output)) != "the new export" or list(folder.glob(".*")):
            sys.exit("A kill or the rerun after it left something wrong.")


if __name__ == "__main__":
    main()
