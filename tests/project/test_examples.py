"""Runs the examples of --like: a real Flax model is trained and saved, and its twin must compute the same."""

import runpy
import shlex
import subprocess
import sys

import numpy as np
import pytest
import support as s
import torch

import converters


def minigpt_names():
    names = {"embedding.token_emb.embedding", "embedding.pos_emb.embedding", "output_layer.kernel"}
    for block in range(6):
        for layer in ("query", "key", "value", "out"):
            names |= {f"transformer_blocks.{block}.attention.{layer}.{leaf}" for leaf in ("kernel", "bias")}
    return {f"{name}.value" for name in names}


def train_state_names():
    dense, norms, kernels = ["in_proj", "time_proj", "out_proj"], ["ln"], []
    for block in ("isocoder.AttentionBlock_0", "isocoder.AttentionBlock_1"):
        dense += [f"{block}.Dense_0", f"{block}.Dense_1"]
        norms += [f"{block}.LayerNormβ_0", f"{block}.LayerNormβ_1"]
        kernels += [f"{block}.MHA_0.{part}_proj" for part in ("q", "k", "v", "out")]
    leaves = {"kernel": dense + kernels, "bias": dense + norms, "scale": norms}
    weights = [f"{layer}.{leaf}" for leaf, layers in leaves.items() for layer in layers]
    trees = ("params", "opt_state.1.0.mu", "opt_state.1.0.nu")
    return {"step", "rng", "opt_state.1.0.count", *(f"{tree}.{name}" for tree in trees for name in weights)}


@pytest.mark.parametrize(("name", "stored"), [("minigpt", minigpt_names()), ("train-state", train_state_names())])
def test_the_commands_in_an_examples_docstring_load_its_twin(name, stored, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(s.ROOT / "examples")
    docstring = runpy.run_path(f"examples/{name}/train.py")["__doc__"]
    training, export = map(shlex.split, docstring.replace("\\\n", "").splitlines()[2:])
    _, _, source, out, _, like, _, example = export

    subprocess.run([sys.executable, *training[1:]], check=True)
    assert set(converters.open_checkpoint(source)) == stored
    s.succeed(*export[1:])
    s.succeed("verify", out, "--source", source)

    file, kind = like.split(":")
    twin = runpy.run_path(file)[kind]().eval()
    twin.load_state_dict(s.load(tmp_path / out), strict=True)
    inputs = {key: torch.tensor(values) for key, values in np.load(example).items()}
    want = inputs.pop("output")
    assert s.error(twin(**inputs).detach(), want) < 2e-5
