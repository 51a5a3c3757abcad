"""Feeds damaged files to every parser, under a cap on memory and time: fuzz.py ROUNDS [FIRST_SEED].

Anything but success or a ConversionError is a finding. test_fuzz.py runs a few rounds.
"""

import json
import random
import re
import resource
import shutil
import signal
import sys
import tempfile
import traceback
import zipfile
from pathlib import Path

import google_crc32c
import numpy as np
import support as s
import yaml

import converters
from converters.mapping.language import catalog
from converters.sources.hugging_face import read_folder
from converters.sources.tensorflow import table
from converters.storage import locate

SECONDS, MEMORY = 20, 6 << 30
VALUES = [
    None,
    True,
    -1,
    0,
    1,
    2,
    2**31,
    2**70,
    0.5,
    1e999,
    "",
    "..",
    "/",
    "a",
    "{x}",
    "**",
    "\x1b",
    "\ud800",
    [],
    [[]],
    [0],
    {},
    {"a": 1},
]
WORDS = ["(", ")", "->", "1", "d", "layer", "{layer}", "{", "[", "]", "*", "${a}", "/ 0", "sqrt(", " ", "é", "9" * 30]


def damaged_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at = rng.randrange(len(data) or 1)
        noise = rng.choice(
            [rng.randbytes(1), rng.randbytes(4), b"\xff" * 9, b"\0", b"\x91" * 999, data[at // 2 :][:20]]
        )
        data[at : at + rng.choice([0, len(noise), len(noise), len(noise), 50, 10**9])] = noise
    return bytes(data)


def damaged_table(file, rng):
    """Mends the checksum, or the damage would never reach the parser."""
    data, (_, block) = bytearray(file.read_bytes()), rng.choice(table.blocks(locate(file)))
    end = block.offset + block.size - 4
    for _ in range(rng.choice([1, 1, 3])):
        data[rng.randrange(block.offset, end)] = rng.choice([0, 1, 0x7F, 0xFF, rng.randrange(256)])
    data[end : end + 4] = table.masked(google_crc32c.value(bytes(data[block.offset : end]))).to_bytes(4, "little")
    return bytes(data)


def damaged_tree(node, rng):
    if isinstance(node, dict | list) and node and rng.random() < 0.93:
        key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if rng.random() < 0.1:
            del node[key]
        else:
            node[key] = damaged_tree(node[key], rng)
        return node
    if isinstance(node, str) and rng.random() < 0.7:
        words = re.findall(r"\w+|.", node) or [""]
        words[rng.randrange(len(words))] = rng.choice([*WORDS, *words, ""])
        return "".join(words)
    return rng.choice(VALUES)


def damaged(file, rng):
    data = file.read_bytes()
    if rng.random() < 0.2:
        return damaged_bytes(data, rng)
    if table.is_table(locate(file)):
        return damaged_table(file, rng)
    if file.suffix == ".yaml" or data.startswith(b"{"):
        tree = yaml.safe_load(data) if file.suffix == ".yaml" else json.loads(data)
        return json.dumps(damaged_tree(tree, rng)).encode()
    return damaged_bytes(data, rng)


def checkpoint(name, *patterns):
    def prepare(folder):
        shutil.copytree(s.FORMATS / name, folder / "in")
        files = [file for pattern in patterns for file in sorted((folder / "in").glob(pattern))]
        return files, lambda rng: converters.convert(
            folder / "in", folder / "out", mapping=rng.choice(["raw", None]), no_sync=True
        )

    return prepare


def settings(name):
    def prepare(folder):
        golden = s.GOLDENS / name
        spec = catalog.load(s.read_json(golden / "case.json")["mapping"])
        mapping = s.write(folder / "m.yaml", json.dumps(spec.resolved).replace("e-0", ".0e-0"))
        config = s.write(folder / "config.json", s.read_json(golden / "config.json"))
        splits = [{}, {"tp": 2}, {"tp": 2, "tp_layout": "vllm"}]
        return [mapping, mapping, mapping, config], lambda rng: converters.convert(
            golden / "checkpoint", folder / "out", mapping=mapping, config=config, no_sync=True, **rng.choice(splits)
        )

    return prepare


def manifest(folder):
    converters.convert(s.LLAMA_RUN, folder / "in", config=s.LLAMA_CONFIG, tp=2, sha256=True)
    return [folder / "in/conversion.json"], lambda _: converters.verify(folder / "in", source=s.LLAMA_RUN)


def hugging_face(folder):
    """The header's length is mended, or the damage would never reach the decoder."""
    converters.convert(s.LLAMA_RUN, folder / "in", config=s.LLAMA_CONFIG)
    file = folder / "in/model.safetensors"
    stored = file.read_bytes()
    end = 8 + int.from_bytes(stored[:8], "little")
    header = folder / "header.json"
    header.write_bytes(stored[8:end])

    def attempt(_):
        text = header.read_bytes()
        file.write_bytes(len(text).to_bytes(8, "little") + text + stored[end:])
        for array in read_folder(locate(folder / "in")).values():
            array.read()

    return [header], attempt


def zipped(write, compression, mend_checksums):
    """With mended checksums, the damage reaches the parsers of the files inside. Without, it hits the zip's own."""

    def prepare(folder):
        archive = folder / "in.zip"
        write(archive)
        with zipfile.ZipFile(archive) as original:
            names = original.namelist()
            original.extractall(folder / "unpacked")

        def pack():
            with zipfile.ZipFile(archive, "w", compression) as packed:
                for name in names:
                    packed.write(folder / "unpacked" / name, name)

        def attempt(_):
            if mend_checksums:
                pack()
            converters.convert(archive, folder / "out", no_sync=True)

        pack()
        return [folder / "unpacked" / name for name in names] if mend_checksums else [archive], attempt

    return prepare


def npz(path):
    with path.open("wb") as file:
        np.savez(file, **{"fc/kernel": np.asfortranarray(s.normal(3, 4)), "fc/bias": s.normal(4).astype(">f4")})


def keras_archive(path):
    shutil.copy(s.DATA / "keras/3/norms.keras", path)


def keras_files(version, source, pattern):
    def prepare(folder):
        for file in (s.DATA / "keras" / version).glob(pattern):
            shutil.copy(file, folder)
        return [folder / source], lambda _: converters.convert(folder / source, folder / "out", no_sync=True)

    return prepare


TARGETS = {
    "npz archive": zipped(npz, zipfile.ZIP_DEFLATED, mend_checksums=False),
    "npy header": zipped(npz, zipfile.ZIP_STORED, mend_checksums=True),
    "keras archive": zipped(keras_archive, zipfile.ZIP_STORED, mend_checksums=True),
    "keras shard index": keras_files("3", "sharded.weights.json", "sharded*"),
    "keras 2": keras_files("2", "zoo.h5", "zoo.h5"),
    "safetensors header": hugging_face,
    "manifest": manifest,
    "tensorflow index": checkpoint("tf_2.22.0_partitioned", "*.index"),
    "tensorflow graph": checkpoint("tf_2.22.0_keras3", "ckpt*"),
    "tensorflow snappy": checkpoint("tf_derived_snappy_index", "*.index"),
    "tensorflow tables": checkpoint("tf_2.22.0_v1_format", "model*"),
    "tensorflow state": checkpoint("tf_1.15.5_escaped_name", "checkpoint"),
    "msgpack": checkpoint("flax_0.7.0_save_checkpoint_legacy", "checkpoint_10"),
    "t5x": checkpoint("t5x_imitation", "*/checkpoint"),
    "orbax metadata": checkpoint("orbax_0.12.13_prng", "_*", "array_metadatas/*", "manifest.ocdbt"),
    "zarr 2": checkpoint("orbax_0.5.3_no_ocdbt", "*/.zarray"),
    "zarr 3": checkpoint("orbax_0.6.4_zarr3_no_ocdbt", "*/zarr.json", "params.kernel/c/0/0"),
    "mapping with experts": settings("maxtext-mixtral-scanned"),
    "mapping with cycles": settings("maxtext-gemma2-scanned"),
    "mapping with heads": settings("tf-bert"),
}


class TooSlow(BaseException):
    pass


def give_up(*_):
    raise TooSlow


def fuzz(title, seeds):
    findings = 0
    with tempfile.TemporaryDirectory() as scratch:
        files, attempt = TARGETS[title](Path(scratch))
        # The undamaged files must pass, or the damage would prove nothing.
        attempt(random.Random(2))
        for seed in seeds:
            shutil.rmtree(Path(scratch, "out"), ignore_errors=True)
            rng = random.Random(f"{title} {seed}")
            file = rng.choice(files)
            original = file.read_bytes()
            file.write_bytes(damaged(file, rng))
            signal.alarm(SECONDS)
            try:
                attempt(rng)
            except converters.ConversionError:
                pass
            except (Exception, TooSlow):
                findings += 1
                print(f"{title}, seed {seed}:\n{traceback.format_exc(-3)}", flush=True)
            signal.alarm(0)
            file.write_bytes(original)
    return findings


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 28, 1 << 28))
    signal.signal(signal.SIGALRM, give_up)
    rounds, first = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
    total = sum(fuzz(title, range(first, first + rounds)) for title in TARGETS)
    print(f"{total} findings in {rounds * len(TARGETS)} inputs")
    sys.exit(total > 0)
