"""Runs the command, and makes and loads checkpoints with the real libraries."""

import io
import json
import os
import re
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import numpy as np
from converters.cli import main

import converters

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT / "tests/data"
FORMATS, GOLDENS = DATA / "formats", DATA / "goldens"
LLAMA = ROOT / "examples/tiny-llama"
LLAMA_RUN, LLAMA_CONFIG = LLAMA / "run", LLAMA / "config.json"
TEMPLATE = "additional_chat_templates/tool_use.jinja"
COMMAND = [sys.executable, "-m", "converters"]


class Result(NamedTuple):
    status: int
    stdout: str
    stderr: str


def run(*arguments):
    stdout, stderr = io.StringIO(), io.StringIO()
    with redirect_stdout(stdout), redirect_stderr(stderr):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
    return Result(status, stdout.getvalue(), stderr.getvalue())


def succeed(*arguments):
    result = run(*arguments)
    assert result.status == 0, result.stderr
    return result


def fail(status, arguments, *patterns):
    result = run(*arguments)
    assert result.status == status, result.stderr
    # A temporary folder is named after its test, which must not pass for the message.
    message = re.sub(r"/test_\w+", "", result.stderr)
    for pattern in patterns:
        assert re.search(pattern, message), message
    return result


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(0, 0.3, shape).astype(np.float32)


def save(path, arrays, **options):
    """Takes a tree, or arrays by dotted names."""
    import orbax.checkpoint as ocp
    from flax.traverse_util import unflatten_dict

    tree = unflatten_dict({tuple(k.split(".")) if isinstance(k, str) else k: value for k, value in arrays.items()})
    ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**options)).save(path, tree)
    return path


def shard(array, *spec, **mesh):
    import jax

    devices = np.array(jax.devices()[: np.prod(list(mesh.values()))]).reshape(*mesh.values())
    sharding = jax.sharding.NamedSharding(jax.sharding.Mesh(devices, tuple(mesh)), jax.sharding.PartitionSpec(*spec))
    return jax.device_put(array, sharding)


def restore(path):
    """Arrays by dotted names, as Orbax itself reads them."""
    import jax
    import orbax.checkpoint as ocp
    from flax.traverse_util import flatten_dict

    checkpointer = ocp.PyTreeCheckpointer()
    tree = checkpointer.metadata(path).item_metadata.tree
    restored = checkpointer.restore(path, restore_args=jax.tree.map(lambda _: ocp.RestoreArgs(np.ndarray), tree))
    return {".".join(key): v for key, v in flatten_dict(restored).items() if isinstance(v, np.ndarray)}


def llama_arrays():
    return restore(LLAMA_RUN / "1000/default")


def load(folder, pattern="*.safetensors"):
    from safetensors.torch import load_file

    return {name: tensor for file in sorted(folder.glob(pattern)) for name, tensor in load_file(file).items()}


def exported(source, out, **options):
    converters.convert(source, out, **options)
    return {name: tensor.numpy() for name, tensor in load(out).items()}


def assert_same(got, want):
    assert sorted(got) == sorted(want)
    for name, values in want.items():
        np.testing.assert_array_equal(np.asarray(got[name]), np.asarray(values), err_msg=name, strict=True)


def error(got, want):
    got, want = np.asarray(got), np.asarray(want)
    assert got.shape == want.shape
    return np.abs(got - want).max() / np.abs(want).max()


def pretrained(folder):
    import torch
    import transformers

    kind = getattr(transformers, read_json(folder / "config.json")["architectures"][0])
    model, report = kind.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), report
    return model.eval().requires_grad_(False)


def logit_error(folder, golden, output="logits"):
    import torch

    inputs = dict(np.load(golden))
    want = inputs.pop("logits")
    return error(pretrained(folder)(**{name: torch.tensor(ids) for name, ids in inputs.items()})[output], want)


def read_json(path):
    return json.loads(path.read_bytes())


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return path


def model_folder_with_templates(folder, template=TEMPLATE):
    """The tiny Llama's config, and a tokenizer's files of which one lies in a subfolder."""
    write(folder / "config.json", LLAMA_CONFIG.read_text())
    write(folder / "tokenizer_config.json", {})
    write(folder / template, "with tools")
    return folder


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def golden_weights(name):
    """A MaxText golden's weights without their wrappers."""
    arrays = restore(next((GOLDENS / name / "checkpoint").glob("*/items")))
    return {key.removeprefix("params.params."): v for key, v in arrays.items() if key.startswith("params.")}


def golden_options(name):
    folder = GOLDENS / name
    return {"mapping": read_json(folder / "case.json")["mapping"], "config": folder / "config.json"}


def hub_environment(port, home):
    """For a process whose Hub is a server on loopback."""
    return os.environ | {
        "HF_ENDPOINT": f"http://127.0.0.1:{port}",
        "HF_HOME": str(home),
        "HF_HUB_CACHE": str(home / "hub"),
        "HF_HUB_OFFLINE": "0",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
        "no_proxy": "127.0.0.1",
    }
