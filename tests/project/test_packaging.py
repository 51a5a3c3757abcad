"""The built wheel in an environment of its own, outside the checkout."""

import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import support as s

LITTER = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "tests", "out")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    source = shutil.copytree(s.ROOT, folder / "source", ignore=LITTER)
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, source], check=True, capture_output=True)
    subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
    install = [folder / "env/bin/pip", "install", "--quiet", "--constraint", s.ROOT / "constraints.txt"]
    subprocess.run([*install, *folder.glob("*.whl"), source / "examples/plugin"], check=True, capture_output=True)
    shutil.rmtree(source)
    return folder


def run(home, program, *arguments):
    return subprocess.run([home / "env/bin" / program, *arguments], cwd=home, capture_output=True, text=True)


def test_the_wheel_has_every_module(home):
    names = zipfile.ZipFile(next(home.glob("*.whl"))).namelist()
    assert {str(path.relative_to(s.ROOT)) for path in s.ROOT.glob("converters/**/*.py")} <= set(names)


def test_the_wheel_has_one_top_level_name(home):
    names = zipfile.ZipFile(next(home.glob("*.whl"))).namelist()
    assert {name.partition("/")[0] for name in names if ".dist-info" not in name} == {"converters"}
    assert {"converters/py.typed", "converters/configs/mapping.schema.json"} < set(names)
    assert any(name.endswith("/LICENSE") for name in names)


def test_the_core_converts_and_verifies_without_a_framework(home, out):
    installed = {line.partition("==")[0].lower() for line in run(home, "pip", "freeze").stdout.splitlines()}
    assert "tensorstore" in installed
    assert not {"jax", "torch", "tensorflow", "transformers", "ray", "boto3"} & installed
    assert run(home, "convert", "orbax2hf", s.LLAMA_RUN, out, "--config", s.LLAMA_CONFIG).returncode == 0
    assert run(home, "ckpt-convert", "verify", out, "--source", s.LLAMA_RUN).returncode == 0
    assert run(home, "convert", "hf2orbax", out, out.with_name("back"), "--mapping=nnx-llama").returncode == 0
    missing = {
        "torch": ["verify", out, "--logits", s.LLAMA / "logits.npz"],
        "cloud": ["inspect", "s3://bucket/run"],
        "ray": ["batch", s.LLAMA_RUN, "x/{step}", "--mapping=raw", "--engine=ray"],
        "hub": ["orbax2hf", s.LLAMA_RUN, "x", "--config=org/model"],
    }
    for extra, arguments in missing.items():
        done = run(home, "convert", *arguments)
        assert (done.returncode, f"pip install '.[{extra}]'" in done.stderr) == (2, True), done.stderr
    done = run(home, "convert", "push", out, "org/model")
    assert (done.returncode, "pip install '.[hub]'" in done.stderr) == (2, True), done.stderr


def test_a_plugin_adds_a_source_and_a_mapping(home, tmp_path, out):
    (tmp_path / "probe").mkdir()
    np.save(tmp_path / "probe/probe.w.npy", s.normal(5, 4))
    np.save(tmp_path / "probe/probe.b.npy", s.normal(4))
    assert "Detected the mapping linear-probe" in run(home, "convert", "orbax2hf", tmp_path / "probe", out).stderr
    s.assert_same(s.load(out), {"weight": s.normal(5, 4).T, "bias": s.normal(4)})
