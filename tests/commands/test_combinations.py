"""Every two features together give the values of a plain export, or are refused at once with the reason.

To try other cases with the same pairs, set COMBINATIONS_SEED. An odd seed has S3 in place of Cloud Storage.
"""

import errno
import functools
import os
import re
import shutil
import subprocess
import sys
import uuid
from contextlib import ExitStack

import buckets
import emulators
import gguf
import made_tokenizers
import numpy as np
import pairwise
import pytest
import savers
import support as s
import torch
from safetensors.torch import load_file

import converters
from converters.output.bucket import Bucket
from converters.output.folder import Folder

# Each factor's first value is the plain one. Those that refusals name come first, which keeps the search short.
FACTORS = {
    "format": ["safetensors", "pytorch", "gguf"],
    "quantize": [None, "fp8", "q8_0"],
    "tp": [None, "dcp", "vllm"],
    "like": [False, True],
    "tokenizer": [False, True],
    "train_config": [False, True],
    "lora": [None, "merge", "merge into a checkpoint", "merge into a folder", "adapter"],
    "average": [False, True],
    "source": [*savers.BY_FORMAT, "hugging_face"],
    "dtype": [None, "bf16"],
    "bucket": [False, True],
    "batch": [False, True],
    "ray": [False, True],
    "resumed": [False, True],
}
PLAIN = {factor: values[0] for factor, values in FACTORS.items()}
LORA, SPLIT = FACTORS["lora"][1:], FACTORS["tp"][1:]
GGUF = {"format": "gguf", "tokenizer": True}
# What does not go together, what else it takes to get that far, and the reason that is given.
REFUSALS = [
    *(({"average": True, "lora": lora}, {}, "--average does not go with --lora") for lora in LORA),
    *(({"lora": "adapter", "tp": tp}, {}, "PEFT has no split form") for tp in SPLIT),
    *(({"format": "gguf", "tp": tp}, GGUF, "GGUF has no files by rank") for tp in SPLIT),
    *(({"quantize": "fp8", "tp": tp}, {}, "fp8 does not go with --tp") for tp in SPLIT),
    *(({"quantize": "fp8", "format": to}, {}, "needs --format safetensors") for to in ("pytorch", "gguf")),
    *(({"quantize": "q8_0", "format": to}, {}, "needs --format gguf") for to in ("safetensors", "pytorch")),
    ({"format": "gguf", "lora": "adapter"}, GGUF, "writes whole models"),
    ({"format": "gguf", "tokenizer": False}, {}, "--tokenizer"),
    ({"format": "pytorch", "tp": "vllm"}, {}, "reads only safetensors"),
    ({"quantize": "fp8", "lora": "adapter"}, {}, "PEFT reads no quantized adapter"),
    ({"like": True, "train_config": True}, {}, "each choose the mapping"),
    ({"like": True, "lora": "merge into a folder"}, {}, "--like needs the base as the training code saved it"),
    # The twin here is no language model, and has no config.
    ({"like": True, "format": "gguf"}, GGUF, "has no config that names one"),
    ({"like": True, "quantize": "fp8"}, {}, "must know which tensors are linear layers"),
    ({"like": True, "tp": "dcp"}, {}, "names no axes to split"),
    ({"like": True, "tp": "vllm"}, {}, "does not say how vllm names"),
    *(({"source": "hugging_face", "lora": lora}, {}, "--lora needs a training checkpoint") for lora in LORA),
    ({"source": "hugging_face", "train_config": True}, {}, "is a Hugging Face model"),
    ({"source": "hugging_face", "average": True}, {}, "needs 2 finished steps|has enough before it"),
]
SEED = int(os.environ.get("COMBINATIONS_SEED", 0))
CASES = pairwise.covering(FACTORS, [part for part, _, _ in REFUSALS], SEED, costly=["bucket", "ray"])
SCHEME = "s3" if SEED % 2 else "gs"

STEPS, ALPHA, RANK = (1, 2, 3), 6, 2
CONFIG = {"num_attention_heads": 4, "rope_theta": 10000.0, "rms_norm_eps": 1e-5, "max_position_embeddings": 128}
CONFIG |= {"tie_word_embeddings": False}
MAXTEXT_RUN = (
    "{model_name: llama2-7b, override_model_config: true, base_emb_dim: 32, base_num_query_heads: 4, "
    "base_num_kv_heads: 2, head_dim: 8, base_mlp_dim: 64, base_num_decoder_layers: 3, vocab_size: 512}"
)
# MaxText's Llama, with its three layers on axis 1.
LLAMA = {
    "token_embedder.embedding": (made_tokenizers.ROWS, 32),
    "decoder.decoder_norm.scale": (32,),
    "decoder.logits_dense.kernel": (32, made_tokenizers.ROWS),
    "decoder.layers.pre_self_attention_layer_norm.scale": (32, 3),
    "decoder.layers.post_self_attention_layer_norm.scale": (32, 3),
    "decoder.layers.self_attention.query.kernel": (32, 3, 4, 8),
    "decoder.layers.self_attention.key.kernel": (32, 3, 2, 8),
    "decoder.layers.self_attention.value.kernel": (32, 3, 2, 8),
    "decoder.layers.self_attention.out.kernel": (4, 3, 8, 32),
    "decoder.layers.mlp.wi_0.kernel": (32, 3, 64),
    "decoder.layers.mlp.wi_1.kernel": (32, 3, 64),
    "decoder.layers.mlp.wo.kernel": (64, 3, 32),
}
PERCEPTRON = {"Dense_0.kernel": (5, 7), "Dense_0.bias": (7,), "Dense_1.kernel": (7, 3), "Dense_1.bias": (3,)}
TUNED = ("decoder.layers.self_attention.query.kernel", "decoder.layers.mlp.wo.kernel", "Dense_1.kernel")
TWIN = "from torch import nn\ndef net():\n    return nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 3))\n"

# A process of its own, because Ray forks with a preexec_fn, which can deadlock beside JAX's threads.
RAY = """
import sys, ray
settings = dict(num_cpus=1, object_store_memory=10**8, include_dashboard=False, _node_ip_address="127.0.0.1")
print(ray.init("local", **settings).address_info["address"], flush=True)
sys.stdin.read()
"""


def weights(like, step):
    shapes = PERCEPTRON if like else LLAMA
    return {name: s.normal(*shape, seed=100 * step + number) for number, (name, shape) in enumerate(shapes.items())}


def factors(like, step):
    found = {}
    for name, shape in (PERCEPTRON if like else LLAMA).items():
        if name in TUNED:
            inputs, layers, outputs = shape[0], () if like else shape[1:2], shape[1 if like else 2 :]
            found[f"{name}_lora_a"] = s.normal(inputs, *layers, RANK, seed=step)
            found[f"{name}_lora_b"] = s.normal(RANK, *layers, *outputs, seed=step)
    return found


def merged(like, step):
    arrays, tuned = weights(like, 0), factors(like, step)
    for name in arrays.keys() & TUNED:
        formula = "ir,ro->io" if like else "ilr,rl...->il..."
        arrays[name] += ALPHA / RANK * np.einsum(formula, tuned[f"{name}_lora_a"], tuned[f"{name}_lora_b"])
    return arrays


def mean(like, step):
    earlier = weights(like, step - 1)
    return {name: (values + earlier[name]) / 2 for name, values in weights(like, step).items()}


class Inputs:
    """Makes each file that a case names, once."""

    def __init__(self, folder):
        self.folder = folder
        self.twin = f"{s.write(folder / 'twin.py', TWIN)}:net"
        self.train_config = s.write(folder / "run.yml", MAXTEXT_RUN)
        self.tokenizer = made_tokenizers.saved(folder / "tokenizer")
        self.run, self.plain, self.placed = map(functools.cache, (self.run, self.plain, self.placed))

    def plain(self, arrays_of, like, step):
        """The plain export of arrays that NumPy has computed."""
        folder = self.folder / uuid.uuid4().hex
        folder.mkdir()
        savers.npz(folder, step, arrays_of(like, step))
        options = {"like": self.twin} if like else {"mapping": "maxtext-llama", "config": CONFIG}
        converters.convert(folder, folder / "plain", no_sync=True, **options)
        return folder / "plain"

    def run(self, source, like, content):
        folder = self.folder / uuid.uuid4().hex
        if source == "hugging_face":
            plain = self.plain(weights, like, STEPS[-1])
            return shutil.copytree(plain, folder, ignore=shutil.ignore_patterns("conversion.json"))
        folder.mkdir()
        for step in [0] if content == "base" else STEPS:
            arrays = {} if content == "factors" else weights(like, 0 if content == "both" else step)
            if content in ("both", "factors"):
                arrays |= factors(like, step)
            savers.BY_FORMAT[source](folder, step, arrays)
        return folder

    def placed(self, folder, in_bucket):
        return buckets.upload(folder, new_url()) if in_bucket else folder

    def source(self, case):
        content = {None: "weights", "merge": "both"}.get(case["lora"], "factors")
        if case["like"] and case["lora"] == "adapter":
            content = "both"
        return self.placed(self.run(case["source"], case["like"], content), case["bucket"])

    def base(self, case):
        if case["lora"] == "merge into a checkpoint":
            return self.placed(self.run(case["source"], case["like"], "base"), case["bucket"])
        if case["lora"] == "merge into a folder":
            return self.placed(self.plain(weights, case["like"], 0), case["bucket"])
        return None

    def options(self, case):
        options = {key: case[key] for key in ("format", "quantize", "dtype")}
        options |= {"max_shard_size": 200 if case["like"] else "160kB", "no_sync": True, "max_memory": "1GB"}
        if case["like"]:
            options["like"] = self.twin
        if case["train_config"]:
            options["train_config"] = self.train_config
        elif not case["like"] and case["source"] != "hugging_face":
            options |= {"mapping": "maxtext-llama", "config": None if case["lora"] == "merge into a folder" else CONFIG}
        if case["lora"]:
            options |= {"lora": case["lora"].split()[0], "lora_alpha": ALPHA, "base": self.base(case)}
        if case["average"]:
            options["average"] = "last:2"
        if case["tokenizer"]:
            options["tokenizer"] = self.tokenizer
        if case["tp"]:
            options |= {"tp": 2, "tp_layout": case["tp"], "max_shard_size": None}
        if case["ray"]:
            options["engine"] = "ray"
        return options


def new_url():
    return f"{SCHEME}://{emulators.BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return Inputs(tmp_path_factory.mktemp("inputs"))


@pytest.fixture(scope="module")
def services():
    """An emulator and one Ray node, both on loopback."""
    import ray

    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        service = stack.enter_context(emulators.emulator(SCHEME))
        for name, value in emulators.settings(SCHEME, service.server_port).items():
            patch.setenv(name, value)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        keeper = stack.enter_context(subprocess.Popen([sys.executable, "-c", RAY], text=True, **pipes))
        address = keeper.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        stack.callback(ray.shutdown)
        ray.init(address, log_to_driver=False)
        yield


def export(case, source, destination, options):
    """Returns what was exported, by step."""
    if not case["batch"]:
        return {STEPS[-1]: converters.convert(source, f"{destination}/{STEPS[-1]}", **options)}
    steps = STEPS[-1:] if case["source"] == "hugging_face" else STEPS[-2:]
    results = converters.convert_steps(source, f"{destination}/{{step}}", steps=f"last:{len(steps)}", **options)
    for result in results:
        if result.error:
            raise getattr(converters, result.error_class)(result.error)
        assert result.status == "converted"
    if case["source"] != "hugging_face":
        assert tuple(result.step for result in results) == steps
    return dict(zip(steps, results, strict=True))


def interrupt(case, source, destination, options):
    """Runs the export on a disk that is full after the first file."""

    def then_full(method):
        def record(destination, name, entry):
            method(destination, name, entry)
            raise OSError(errno.ENOSPC, "No space left on device")

        return record

    if case["batch"]:
        options = options | {"engine": "local"}  # A batch's tasks are out of a patch's reach.
    with pytest.MonkeyPatch.context() as patch:
        for kind in (Folder, Bucket):
            patch.setattr(kind, "arrived", then_full(kind.arrived))
        with pytest.raises(converters.OutputError, match="No space left"):
            export(case, source, destination, options)


def read(files):
    """The tensors in safetensors or PyTorch files, as float32."""
    tensors = {}
    for file in files:
        tensors |= torch.load(file) if file.suffix == ".bin" else load_file(file)
    return {name: tensor.float().numpy() for name, tensor in tensors.items()}


def weight_files(folder, start=""):
    return [file for file in folder.glob(f"{start}*") if file.suffix in (".safetensors", ".bin")]


def from_gguf(folder):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 3)
    tensors = {}
    for file in folder.glob("*.gguf"):
        for tensor in gguf.GGUFReader(file).tensors:
            values = gguf.dequantize(tensor.data, tensor.tensor_type)
            if re.search(r"attn_[qk]\.", tensor.name):
                values = values.reshape(-1, 4, 2, 32).swapaxes(1, 2).reshape(-1, 32)
            tensors[tensor.name] = values
    return tensors, lambda name: names.get_name(name, try_suffixes=[".weight"])


def of_rank(whole, rank, layout):
    pieces = {}
    for name, values in whole.items():
        axis = 1 if re.search("o_proj|down_proj", name) else 0
        pieces[name] = values if "norm" in name else np.split(values, 2, axis)[rank]
    if layout == "vllm":
        for layer in range(3):
            for module, fused, parts in (("self_attn", "qkv", "qkv"), ("mlp", "gate_up", ("gate", "up"))):
                name = f"model.layers.{layer}.{module}.{{}}_proj.weight".format
                pieces[name(fused)] = np.concatenate([pieces.pop(name(part)) for part in parts])
    return pieces


def assert_close(got, want, case):
    tolerance = {"fp8": 0.045, "q8_0": 0.009, None: 0.004 if case["dtype"] else 1e-6}[case["quantize"]]
    if case["lora"] == "adapter":
        tolerance *= 4
    assert sorted(got) == sorted(want)
    for name, values in want.items():
        assert s.error(got[name], values) < tolerance, name


def with_adapter(base, folder):
    tensors, settings = read(weight_files(folder)), s.read_json(folder / "adapter_config.json")
    for name in [name for name in tensors if "lora_A" in name]:
        update = tensors[name.replace("lora_A", "lora_B")] @ tensors[name] * settings["lora_alpha"] / settings["r"]
        base[name.removeprefix("base_model.model.").replace(".lora_A", "")] += update
    return base


def check(case, inputs, folder, step):
    arrays_of = merged if case["lora"] else mean if case["average"] else weights
    plain = inputs.plain(arrays_of, case["like"], step)
    want = read(weight_files(plain))
    if case["format"] == "gguf":
        got, renamed = from_gguf(folder)
        assert_close(got, {renamed(name): values for name, values in want.items()}, case)
        return
    assert (folder / "tokenizer.json").exists() == case["tokenizer"]
    assert {file.suffix for file in weight_files(folder)} == {".bin" if case["format"] == "pytorch" else ".safetensors"}
    if case["lora"] == "adapter":
        base = read(weight_files(inputs.plain(weights, case["like"], 0)))
        assert_close(with_adapter(base, folder), want, case)
        return
    if not case["like"]:
        config, plain_config = s.read_json(folder / "config.json"), s.read_json(plain / "config.json")
        assert ("quantization_config" in config) == bool(case["quantize"])
        for key in ("model_type", "num_attention_heads", "num_key_value_heads", "rope_theta", "rms_norm_eps"):
            assert config[key] == plain_config[key]
    if case["tp"]:
        for rank in range(2):
            starts = (f"shard-{rank + 1:05}", f"model-rank-{rank}-", f"pytorch_model-rank-{rank:05}")
            got = read(file for start in starts for file in weight_files(folder, start))
            got = {name: values for name, values in got.items() if ".attn._" not in name}  # vLLM's own constants.
            assert_close(got, of_rank(want, rank, case["tp"]), case)
        return
    got = read(weight_files(folder))
    for name in [name for name in got if name.endswith("_scale")]:
        got[name.removesuffix("_scale")] *= got.pop(name)
    assert_close(got, want, case)


def label(case):
    unusual = {factor: value for factor, value in case.items() if value != PLAIN[factor]}
    return ",".join(factor if value is True else value for factor, value in unusual.items())


@pytest.mark.parametrize("case", CASES, ids=label)
def test_features_work_together(case, inputs, request, out):
    if case["ray"] or case["bucket"]:
        request.getfixturevalue("services")
    source, options = inputs.source(case), inputs.options(case)
    destination = new_url() if case["bucket"] else out
    if case["resumed"]:
        interrupt(case, source, destination, options)
    for step, result in export(case, source, destination, options).items():
        assert any(notice.startswith("Resuming") for notice in result.notices) == case["resumed"]
        assert any(notice.startswith("Quantized") for notice in result.notices) == bool(case["quantize"])
        assert "derived again" in str(converters.verify(result.destination, source=source, base=inputs.base(case)))
        folder = out / f"copy-{step}"
        folder.mkdir(parents=True)
        for name, data in buckets.download(result.destination).items():
            (folder / name).write_bytes(data)
        check(case, inputs, folder, step)


@pytest.mark.parametrize("quantized", [{"quantize": "fp8"}, GGUF | {"quantize": "q8_0"}], ids=label)
def test_rounding_is_reported_through_relay_files_and_a_rerun(quantized, inputs, services, tmp_path, out):
    case = PLAIN | quantized | {"ray": True}
    source, options = inputs.source(case), inputs.options(case) | {"max_shard_size": "12kB"}
    interrupt(case, source, out, options)
    assert any("relay" in name for name in s.contents(out))
    (report,) = export(case, source, out, options).values()
    plain = converters.convert(source, tmp_path / "plain", **options | {"engine": "local"})
    assert report.notices[-1].startswith("Quantized")
    assert report.notices[-1] == plain.notices[-1]
    assert s.contents(out / str(STEPS[-1])) == s.contents(tmp_path / "plain")


def test_each_pair_is_tried_or_has_a_refusal():
    tried = set().union(*map(pairwise.pairs_in, CASES))
    refused = [part for part, _, _ in REFUSALS]
    for pair in pairwise.all_pairs(FACTORS):
        # Q8_0 is GGUF, which has a tokenizer.
        implied = GGUF if pair.get("quantize") == "q8_0" else {}
        assert pairwise.pairs_in(pair) <= tried or any(pairwise.holds(implied | pair, part) for part in refused), pair


@pytest.mark.parametrize("batch", [False, True], ids=["export", "batch"])
@pytest.mark.parametrize(("part", "others", "reason"), REFUSALS, ids=[label(part) for part, _, _ in REFUSALS])
def test_the_rest_is_refused_before_anything_is_written(part, others, reason, batch, inputs, tmp_path, out):
    case = PLAIN | others | part | {"batch": batch}
    with pytest.raises(converters.ConversionError, match=reason):
        export(case, inputs.source(case), out, inputs.options(case))
    assert not list(tmp_path.iterdir())
