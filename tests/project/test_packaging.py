"""The built wheel in an environment of its own, outside the checkout."""

import re
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import support as s

import converters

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


def test_the_wheel_has_every_module_and_data_file(home):
    """A new kind of file fails here until pyproject.toml has a pattern for it."""
    wanted = set()
    for folder, package in {
        "converters": "converters",
        "cli": "converters/cli",
        "configs": "converters/configs",
    }.items():
        for path in (s.ROOT / folder).rglob("*.*"):
            if path.is_file() and path.suffix not in (".pyc", ".md") and not path.name.startswith("."):
                wanted.add(f"{package}/{path.relative_to(s.ROOT / folder)}")
    names = zipfile.ZipFile(next(home.glob("*.whl"))).namelist()
    assert {name for name in names if ".dist-info" not in name} == wanted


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


def test_the_features_that_read_data_files_run(home, tmp_path):
    tuned, llama = s.ROOT / "examples/tunix-lora", [s.LLAMA_RUN, "--config", s.LLAMA_CONFIG]
    gemma = s.DATA / "vision/maxtext-gemma3-vision-scanned"
    for number, (source, *options) in enumerate(
        [
            [tuned / "run", "--lora=merge", "--lora-alpha=5", "--base", tuned / "base"],
            [gemma / "checkpoint", "--train-config", gemma / "run.yml"],
            [*llama, "--quantize=fp8"],
            [*llama, "--tp=2", "--tp-layout=vllm"],
        ]
    ):
        done = run(home, "convert", "export", source, tmp_path / str(number), *options)
        assert done.returncode == 0, done.stderr

    program = "import converters as c; print(*(n for n in c.list_mappings() if c.show_mapping(n, resolved=True)))"
    assert set(run(home, "python", "-c", program).stdout.split()) == {*converters.list_mappings(), "linear-probe"}


def test_a_missing_extra_is_named_with_its_command(home, out):
    converters.convert(s.LLAMA_RUN, out, config=s.LLAMA_CONFIG)
    export = ["export", s.LLAMA_RUN, "x"]
    for extra, arguments in [
        ("torch", ["verify", out, "--logits", s.LLAMA / "logits.npz"]),
        ("torch", [*export, "--like", f"{s.ROOT}/examples/minigpt/twin.py:MiniGPT"]),
        ("cloud", ["inspect", "s3://bucket/run"]),
        ("cloud", ["inspect", "gs://bucket/run"]),
        ("ray", ["batch", s.LLAMA_RUN, "x/{step}", "--mapping=raw", "--engine=ray"]),
        ("hub", [*export, "--config=org/model"]),
        ("hub", ["push", out, "org/model"]),
        ("keras", ["inspect", s.DATA / "keras/2/norms.keras"]),
        ("gguf", [*export, "--config", s.LLAMA_CONFIG, "--format=gguf"]),
    ]:
        done = run(home, "convert", *arguments)
        assert done.returncode == 2, done.stderr
        assert re.search(rf"/env/bin/python\S* -m pip install 'ckpt-convert\[{extra}\]'", done.stderr), done.stderr


def test_a_plugin_adds_a_source_and_a_mapping(home, tmp_path, out):
    (tmp_path / "probe").mkdir()
    np.save(tmp_path / "probe/probe.w.npy", s.normal(5, 4))
    np.save(tmp_path / "probe/probe.b.npy", s.normal(4))
    assert "Detected the mapping linear-probe" in run(home, "convert", "orbax2hf", tmp_path / "probe", out).stderr
    s.assert_same(s.load(out), {"weight": s.normal(5, 4).T, "bias": s.normal(4)})
