"""Times exports beside the scripts that they replace: exports.py [CASE ...].

The cases are llama, flax, tensorflow, batch, average, lora, gguf and back, which is hf2orbax.
The tensorflow case runs if TF_PYTHON names an interpreter that has tensorflow-cpu and safetensors.
The gguf case races llama.cpp's own converter if LLAMA_CPP_CONVERTER names its convert_hf_to_gguf.py.
"""

import os
import shutil
import sys
from pathlib import Path

from measure import Command, convert, medians, python, report, run, scratch

LLAMA = ["num_attention_heads=32", "rope_theta=500000", "rms_norm_eps=1e-5", "max_position_embeddings=4096"]


def race(name: str, title: str, command: str, variants: dict[str, Command], interpreter: str = sys.executable) -> None:
    with scratch(gigabytes=8) as folder:
        source, output = folder / "source", folder / "out"
        run(python("workloads.py", name, source, interpreter=interpreter))
        script = python("scripts.py", name, source, output, interpreter=interpreter)
        settings = [f"--set={setting}" for setting in LLAMA if name == "llama"]
        # The scripts do not flush to disk either.
        ours = convert(command, source, output, "--no-sync", *settings)
        commands = {"script": script, "ckpt-convert": ours} | {
            label: [*ours, *flags] for label, flags in variants.items()
        }
        report(title, medians(commands, output))
        shutil.rmtree(output)
        run(ours)
        expected = Path(shutil.move(output, folder / "ours"))
        run(script)
        run(python("scripts.py", "compare", expected, output))


def batch() -> None:
    with scratch(gigabytes=1) as folder:
        run(python("workloads.py", "steps", folder / "run"))
        command = convert("batch", folder / "run", folder / "out/{step}")
        tenth = run([*command, "--steps", "last:50"])
        shutil.rmtree(folder / "out")
        report("Batch of 67 kB steps", {"50 steps": tenth, "500 steps": run(command), "500 steps again": run(command)})


def average() -> None:
    """The steps are links to one checkpoint, so that all of them are in the page cache."""
    with scratch(gigabytes=8) as folder:
        steps, output = folder / "run", folder / "out"
        run(python("workloads.py", "llama", steps / "0"))
        for step in range(1, 50):
            (steps / str(step)).symlink_to(steps / "0")
        settings = [f"--set={setting}" for setting in LLAMA]
        plain = convert("orbax2hf", steps, output, "--no-sync", "--max-memory=400MB", *settings)
        costs = medians({"one step": plain, "`--average last:5`": [*plain, "--average=last:5"]}, output)
        costs |= medians({"`--average last:50`": [*plain, "--average=last:50"]}, output, rounds=1)
        report("Orbax Llama, 2.2 GB a step, `--max-memory 400MB`", costs)


def lora() -> None:
    with scratch(gigabytes=12) as folder:
        tree, factors, base, output = (folder / name for name in ("tree", "factors", "base", "out"))
        run(python("workloads.py", "llama", tree))
        run(python("workloads.py", "lora", factors))
        settings = [f"--set={setting}" for setting in LLAMA]
        run(convert("export", tree, base, *settings))
        run(convert("export", factors, folder / "adapter", "--lora=adapter", "--mapping=nnx-llama", "--config", base))
        common = [output, "--no-sync", "--max-memory=400MB", *settings]
        merge = ["--lora=merge", "--mapping=nnx-llama", "--base"]
        commands = {
            "plain export of the Orbax base": convert("export", tree, *common),
            "merged into the Orbax base": convert("export", factors, *common, *merge, tree),
            "merged into a Hugging Face base": convert("export", factors, *common, *merge, base),
            "script with `merge_and_unload`": python("scripts.py", "merge", folder, output),
        }
        report("Rank 16 on a Llama of 2.2 GB, `--max-memory 400MB`", medians(commands, output))
        theirs = Path(shutil.move(output, folder / "theirs"))
        run(commands["merged into the Orbax base"])
        run(python("scripts.py", "compare_merged", output, theirs))


def back() -> None:
    with scratch(gigabytes=13) as folder:
        source, output = folder / "source", folder / "out"
        run(python("workloads.py", "hugging_face", source))
        ours = convert("hf2orbax", source, output, "--no-sync", "--max-memory=400MB")
        commands = {
            "`--mapping maxtext-llama`": [*ours, "--mapping=maxtext-llama"],
            "`--mapping nnx-llama`": [*ours, "--mapping=nnx-llama"],
            "script for NNX": python("scripts.py", "back", source, output),
        }
        report("Llama back to Orbax, 4.2 GB, `--max-memory 400MB`", medians(commands, output))
        theirs = Path(shutil.move(output, folder / "theirs"))
        run(commands["`--mapping nnx-llama`"])
        run(python("scripts.py", "compare_trees", output, theirs))


def gguf() -> None:
    converter = os.environ.get("LLAMA_CPP_CONVERTER")
    with scratch(gigabytes=5) as folder:
        source, output = folder / "source", folder / "out"
        run(python("workloads.py", "with_tokenizer", source))
        for kind, flag in (("bf16", "--dtype=bf16"), ("q8_0", "--quantize=q8_0")):
            # llama.cpp's converter does not flush to disk either.
            ours = convert("export", source, output, "--format=gguf", flag, "--no-sync")
            commands: dict[str, Command] = {"ckpt-convert": ours, "`--max-memory 400MB`": [*ours, "--max-memory=400MB"]}
            theirs = folder / "theirs.gguf"
            if converter:
                script = [sys.executable, converter, source, "--outtype", kind, "--outfile", theirs]
                commands = {"llama.cpp's converter": script} | commands
            report(f"Hugging Face Llama, 1.2 GB, to {kind} GGUF", medians(commands, output, leftovers=[theirs]))
            if converter:
                run(script)
                run(python("scripts.py", "compare_gguf", theirs, output))


def main(cases: list[str]) -> None:
    capped: dict[str, Command] = {"`--max-memory 400MB`": ["--max-memory", "400MB"]}
    if "llama" in cases:
        others: dict[str, Command] = {"`--tp 8`": ["--tp", 8], "`--format pytorch`": ["--format", "pytorch"]}
        race("llama", "Orbax Llama, 2.2 GB", "orbax2hf", capped | others)
    if "flax" in cases:
        race("flax", "Flax msgpack, 1.1 GB", "orbax2hf", capped)
    if "tensorflow" in cases and "TF_PYTHON" in os.environ:
        race("tensorflow", "TensorFlow, 1.1 GB", "tf2hf", capped, os.environ["TF_PYTHON"])
    if "batch" in cases:
        batch()
    if "average" in cases:
        average()
    if "lora" in cases:
        lora()
    if "gguf" in cases:
        gguf()
    if "back" in cases:
        back()


if __name__ == "__main__":
    main(sys.argv[1:] or ["llama", "flax", "tensorflow", "batch", "average", "lora", "gguf", "back"])
