"""Feeds damaged files to every parser, under a cap on memory and time: fuzz.py ROUNDS [FIRST_SEED [TITLE...]].

Anything but success or a ConversionError is a finding. test_fuzz.py runs a few rounds.
"""

import base64
import json
import math
import random
import re
import resource
import shutil
import signal
import sys
import tempfile
import traceback
import warnings
import zipfile
import zlib
from pathlib import Path

import google_crc32c
import numpy as np
import support as s
import yaml
from made_tokenizers import ROWS, made
from safetensors.numpy import save_file

import converters
from converters.commands.push import card, stale
from converters.commands.push.contents import Contents
from converters.mapping.language import catalog
from converters.sources.hugging_face import read_folder
from converters.sources.tensorflow import table
from converters.storage import locate

SECONDS, MEMORY = 20, 6 << 30
TUNIX = s.ROOT / "examples/tunix-lora"
VALUES = [
    None,
    True,
    -1,
    0,
    1,
    2,
    10**9,
    2**31,
    2**70,
    0.5,
    1e999,
    10**400,
    math.nan,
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
    if data.startswith(b"{"):
        return json.dumps(damaged_tree(json.loads(data), rng)).encode()
    if file.suffix == ".yml":
        return yaml.safe_dump(damaged_tree(yaml.safe_load(data), rng)).encode()
    if file.suffix == ".sh":
        return str(damaged_tree(data.decode(), rng)).encode(errors="replace")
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


def export(archive, folder):
    converters.convert(archive, folder / "out", no_sync=True)


def zipped(write, compression, mend_checksums, use=export):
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
            use(archive, folder)

        pack()
        return [folder / "unpacked" / name for name in names] if mend_checksums else [archive], attempt

    return prepare


def language(golden, *keys):
    """Only these sections of the mapping are damaged, since the rules would otherwise take nearly all of it."""

    def prepare(folder):
        case = s.read_json(golden / "case.json")
        whole = catalog.load(case["mapping"]).resolved
        sections = s.write(folder / "sections.json", {key: whole[key] for key in keys})
        rest = json.dumps({key: value for key, value in whole.items() if key not in keys})
        config = s.write(folder / "config.json", s.read_json(golden / "config.json"))

        def attempt(_):
            text = rest.encode()[:-1] + b", " + sections.read_bytes()[1:]
            (folder / "m.yaml").write_bytes(text)
            converters.plan(golden / case.get("source", "checkpoint"), mapping=folder / "m.yaml", config=config)

        return [sections, sections, config], attempt

    return prepare


def constants(folder):
    np.savez(folder / "in.npz", w=s.normal(4, 8))
    packed = base64.b64encode(zlib.compress(s.normal(2, 3).tobytes())).decode()
    entries = [
        {"to": "{name}.count", "beside": "{name}.weight", "value": 1, "dtype": "int64"},
        {"to": ["mask"], "shape": [2, 3], "packed": packed},
        {"to": "positions", "sincos2d": ["n", "d * 2"], "assume": "a table"},
    ]
    rules = [{"from": "w", "to": "fc.weight", "axes": "n d -> d n"}]
    document = {"version": 1, "sizes": {"n": 4, "d": 8}, "rules": rules, "constants": entries}
    mapping = s.write(folder / "m.yaml", document)
    return [mapping], lambda _: converters.convert(folder / "in.npz", folder / "out", mapping=mapping, no_sync=True)


def train_config(folder):
    """The settings as a file with a base_config, as a command line and as a log."""
    golden = s.DATA / "maxtext-layers/qwen3.5-dense-unscanned"
    run = yaml.safe_load((golden / "run.yml").read_bytes())
    base = s.write(folder / "common.yml", yaml.safe_dump(run))
    files = [
        s.write(folder / "run.yml", yaml.safe_dump({"base_config": base.name, **run})),
        s.write(folder / "run.sh", "python -m train " + " ".join(f'{key}="{value}"' for key, value in run.items())),
        s.write(folder / "run.log", "".join(f"Config param {key}: {value}\n" for key, value in run.items())),
    ]
    originals = {file: file.read_bytes() for file in files}

    def attempt(_):
        given = next((file for file in files if file.read_bytes() != originals[file]), files[0])
        converters.plan(golden / "checkpoint", train_config=given)

    return [base, *files], attempt


def small_llama(folder, kind="qwen2"):
    """A Hugging Face folder with an index and a tokenizer, whose sizes suit every --quantize."""
    layer = [f"self_attn.{part}_proj" for part in "qkvo"] + [f"mlp.{part}_proj" for part in ("gate", "up", "down")]
    shapes = {f"model.layers.0.{name}": (32, 32) for name in layer}
    shapes |= {f"model.layers.0.{name}_layernorm": (32,) for name in ("input", "post_attention")}
    shapes |= {"model.embed_tokens": (ROWS, 32), "lm_head": (ROWS, 32), "model.norm": (32,)}
    tensors = {f"{name}.weight": s.normal(*shape) for name, shape in shapes.items()}
    shard = "model-00001-of-00001.safetensors"
    s.write(folder / "model.safetensors.index.json", {"metadata": {}, "weight_map": dict.fromkeys(tensors, shard)})
    save_file(tensors, folder / shard)
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": ROWS, "hidden_size": 32}
    config |= {"intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2}
    config |= {"head_dim": 16, "max_position_embeddings": 64, "rms_norm_eps": 1e-5, "rope_theta": 1e4}
    scaling = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8}
    config |= {"rope_scaling": {"rope_type": "llama3", **scaling}, "tie_word_embeddings": False, "eos_token_id": 2}
    s.write(folder / "config.json", config)
    s.write(folder / "tokenizer.json", made(kind).to_str())
    added = {"2": {"content": "<stop>", "special": True}}
    templates = [{"name": "default", "template": "{{ messages }}"}]
    roles = {"bos_token": "<start>", "eos_token": {"content": "<stop>"}, "add_bos_token": False}
    s.write(folder / "tokenizer_config.json", roles | {"added_tokens_decoder": added, "chat_template": templates})
    s.write(folder / "special_tokens_map.json", {"unk_token": "<unk>", "additional_special_tokens": ["<turn>"]})
    s.write(folder / "generation_config.json", {"bos_token_id": 1, "eos_token_id": [2, 3]})
    return folder


def model_folder(pattern, choices, kind="qwen2"):
    def prepare(folder):
        model = small_llama(folder / "in", kind)
        return sorted(model.glob(pattern)), lambda rng: converters.convert(
            model, folder / "out", no_sync=True, **rng.choice(choices)
        )

    return prepare


def tokenizer_beside_orbax(folder):
    """Here the tokenizer gives the config its vocabulary's size and its special ids."""
    tokens = {"<s>": 0, "</s>": 1, "a": 2}
    files = [
        s.write(folder / "in/vocab.json", tokens),
        s.write(folder / "in/added_tokens.json", {"<pad>": 3}),
        s.write(folder / "in/tokenizer_config.json", {"eos_token": "</s>", "added_tokens_decoder": {"1": {}}}),
        s.write(folder / "in/generation_config.json", {"eos_token_id": [1]}),
        s.write(folder / "in/tokenizer.json", {"model": {"vocab": tokens, "merges": []}, "added_tokens": [{"id": 3}]}),
    ]
    return files, lambda _: converters.plan(s.LLAMA_RUN, config=s.LLAMA_CONFIG, tokenizer=folder / "in")


def big_vision(folder):
    for step in ("000000100", "000000200-tmp"):
        for leaf in ("kernel", "bias"):
            array = s.FORMATS / f"orbax_0.5.3_no_ocdbt/params.dense.{leaf}"
            shutil.copytree(array, folder / f"in/checkpoint.bv-{step}/params~dense~{leaf}")
    files = [
        s.write(folder / "in/checkpoint.bv-LAST", "000000200-tmp"),
        *sorted(folder.glob("in/*tmp/*kernel/.zarray")),
    ]
    return files, lambda _: converters.convert(folder / "in", folder / "out", no_sync=True)


def custom_metadata(folder):
    record = shutil.copytree(TUNIX / "run", folder / "in") / "30/_CHECKPOINT_METADATA"
    recorded = {"lora": {"lora_alpha": 5, "lora_rank": 3, "lora_weight_qtype": None}}
    s.write(record, {"commit_timestamp_nsecs": 1, "custom_metadata": recorded})
    return [record], lambda rng: converters.plan(
        folder / "in", lora=rng.choice(["merge", "adapter"]), base=TUNIX / "base"
    )


def leaves(shapes, choices):
    """Whole files whose arrays have odd names, shapes and dtypes. The list of those is what is damaged."""

    def prepare(folder):
        listing = s.write(folder / "leaves.json", shapes)

        def attempt(rng):
            arrays = {name: np.ones(shape, dtype) for name, (dtype, shape) in shapes.items()}
            if listing.read_bytes() != json.dumps(shapes).encode():
                name = rng.choice(list(arrays))
                array = arrays.pop(name) if rng.random() < 0.8 else arrays[name]
                if rng.random() < 0.3:
                    name = str(damaged_tree(name, rng)).encode(errors="replace").decode()
                odd_shape = [rng.choice([0, 1, 2, 3, *array.shape]) for _ in range(rng.randrange(5))]
                odd_dtype = rng.choice(["bool", "int8", "uint8", "int64", "float16", "float64", "complex64"])
                arrays[name] = np.ones(rng.choice([odd_shape, array.shape]), rng.choice([odd_dtype, array.dtype]))
            np.savez(folder / "in.npz", **arrays)
            converters.convert(folder / "in.npz", folder / "out", no_sync=True, **rng.choice(choices))

        return [listing], attempt

    return prepare


def new_sections(make_source, *keys):
    """Only these sections of conversion.json are damaged. Then it is read as verify, batch and push read it."""

    def prepare(folder):
        source, options = make_source(folder)
        converters.convert(source, folder / "in", no_sync=True, **options)
        file = folder / "in/conversion.json"
        whole = s.read_json(file)
        sections = s.write(folder / "sections.json", {key: whole.pop(key) for key in keys})

        def push():
            contents = Contents.of(locate(folder / "in"))
            card.of(contents.folder, contents.export, "me/model")
            stale.find(contents.export, set(contents.sizes), file.read_bytes())

        def verify():
            converters.verify(folder / "in", source=source)

        def skip():
            converters.convert(source, folder / "in", skip_existing=True, **options)

        def attempt(rng):
            file.write_bytes(json.dumps(whole).encode()[:-1] + b", " + sections.read_bytes()[1:])
            rng.choice([verify, verify, skip, push])()

        return [sections], attempt

    return prepare


def adapter_with_base(folder):
    project = shutil.copytree(TUNIX, folder / "project")
    return project / "run", {"lora": "adapter", "lora_alpha": 5, "base": project / "base"}


def average(folder):
    (folder / "run").mkdir()
    for step in (1, 2):
        np.savez(folder / f"run/model-{step}.npz", **{"fc/kernel": s.normal(3, 4, seed=step)})
    return folder / "run", {"average": "1,2"}


def rounded_gguf(folder):
    return small_llama(folder / "model"), {"format": "gguf", "quantize": "q8_0"}


def example(path):
    with path.open("wb") as file:
        np.savez(file, x=s.normal(2, 3), output=s.normal(2, 3) @ s.normal(3, 4))


def like(archive, folder):
    import torch

    source = folder / "source.npz"
    np.savez(source, **{"fc/kernel": s.normal(3, 4)})
    converters.plan(source, like=torch.nn.Linear(3, 4, bias=False), example=archive)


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


GGUF = [{"format": "gguf"}]
ANY_OUTPUT = [{}, {"tp": 2}, {"tp": 2, "tp_layout": "vllm"}, {"quantize": "fp8"}, *GGUF]
FACTORS = {
    "fc/kernel": ("float32", [4, 6]),
    "fc/kernel_lora_a": ("float32", [4, 2]),
    "fc/kernel_lora_b": ("float32", [2, 6]),
    "q_einsum/w": ("float32", [3, 4, 5]),
    "q_einsum/w_lora_a": ("float32", [4, 2]),
    "q_einsum/w_lora_b": ("float32", [2, 3, 5]),
}
CODES = {
    "fc/kernel/array/qvalue": ("int8", [8, 4]),
    "fc/kernel/array/scale": ("float32", [2, 4]),
    "fc/kernel/array/zero_point": ("int8", [2, 4]),
    "_IntEinsum_0/kernel": ("int8", [4, 6]),
    "_IntEinsum_0/scale": ("float32", [1, 6]),
}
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
# Each of these takes a whole plan or export, so they get half of the rounds.
COSTLY_TARGETS = {
    "safetensors index": model_folder("*.index.json", [{}]),
    "hugging face config": model_folder("config.json", ANY_OUTPUT),
    "byte-level tokenizer": model_folder("[tsg]*.json", GGUF),
    "sentencepiece tokenizer": model_folder("tokenizer.json", GGUF, "gemma3"),
    "tokenizer beside orbax": tokenizer_beside_orbax,
    "big_vision": big_vision,
    "custom metadata": custom_metadata,
    "train config": train_config,
    "example archive": zipped(example, zipfile.ZIP_DEFLATED, mend_checksums=False, use=like),
    "example header": zipped(example, zipfile.ZIP_STORED, mend_checksums=True, use=like),
    "kinds and computed values": language(s.DATA / "maxtext-layers/qwen3.5-dense-unscanned", "stacks", "config"),
    "components": language(s.DATA / "vision/siglip-scanned", "components"),
    "constants": constants,
    "lora leaves": leaves(FACTORS, [{"lora": "merge", "lora_alpha": 2}]),
    "quantized leaves": leaves(CODES, [{}]),
    "recorded base": new_sections(adapter_with_base, "base", "model_config", "options"),
    "recorded average": new_sections(average, "source"),
    "recorded rounding": new_sections(rounded_gguf, "files", "model_config"),
}


class TooSlow(BaseException):
    pass


def give_up(*_):
    raise TooSlow


def fuzz(title, seeds):
    findings = 0
    with tempfile.TemporaryDirectory() as scratch:
        files, attempt = (TARGETS | COSTLY_TARGETS)[title](Path(scratch))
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
    warnings.simplefilter("error", np.exceptions.ComplexWarning)  # Values would be lost in silence.
    rounds, first = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
    counts = dict.fromkeys(TARGETS, rounds) | dict.fromkeys(COSTLY_TARGETS, rounds // 2)
    counts = {title: counts[title] for title in sys.argv[3:] or counts}
    total = sum(fuzz(title, range(first, first + count)) for title, count in counts.items())
    print(f"{total} findings in {sum(counts.values())} inputs")
    sys.exit(total > 0)
