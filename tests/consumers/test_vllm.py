"""vLLM's own model classes and loaders, on CPU ranks, take every export that is offered to them.

Importing vLLM is most of the time, so all the exports for one number of ranks go into one launch.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import support as s
from published import tiny_folder
from safetensors.torch import save_file
from vllm_cases import FOLDERS, OPTIONS, OWN, TRAINED, folder_of

import converters
from converters.planning.arranging import fp8

CHECK = Path(__file__).with_name("vllm_check.py")
# vLLM's classes for images need torchvision, which is not installed.
FP8_TYPES = [name for name in fp8._recipe().model_types if name not in fp8._recipe().towers]
# The other training checkpoints have six heads, which four ranks cannot divide.
FOUR_HEADED = ["nnx-llama", "maxtext-gemma", "maxtext-olmo3", "maxtext-qwen2", *OWN]
FOUR_HEADED += [name for name in TRAINED if name.startswith("tunix-")]


def verdicts(pairs):
    """From each case's name to what the ranks say of its two folders."""
    folders = [folder for pair in pairs.values() for folder in pair]
    result = subprocess.run([sys.executable, CHECK, *folders], capture_output=True, text=True)
    assert result.stdout, result.stderr[-4000:]
    lines = result.stdout.splitlines()
    return {name: [line for line in lines if f" {second} rank " in line] for name, (_, second) in pairs.items()}


def assert_same(lines, ranks):
    assert [line.split()[0] for line in lines] == ["same"] * ranks, lines


def split(source, out, ranks, **options):
    report = converters.convert(source, out, tp=ranks, tp_layout="vllm", **options)
    assert "not checked" not in " ".join(report.notices)
    return out


def trained_pair(case, root, ranks):
    source, options = (TRAINED | OWN)[case](root)
    options = {"mapping": case} | options
    converters.convert(source, root / "whole", **options)
    return root / "whole", split(source, root / "split", ranks, **options)


def published_pair(case, root, ranks):
    source = folder_of(case, root / "whole")
    return source, split(source, root / "split", ranks)


def fp8_pair(model_type, root):
    source = tiny_folder(root / "whole", model_type, **OPTIONS.get(model_type, {}))
    converters.convert(source, root / "fp8", quantize="fp8")
    return source, root / "fp8"


def with_swapped_ranks(pair, root):
    whole, folder = pair[0], shutil.copytree(pair[1], root / "split")
    first, second = (s.load(pair[1], f"model-rank-{rank}-*") for rank in (0, 1))
    save_file(second, folder / "model-rank-0-part-0.safetensors")
    save_file(first, folder / "model-rank-1-part-0.safetensors")
    return whole, folder


def with_doubled_scales(pair, root):
    whole, folder = pair[0], shutil.copytree(pair[1], root / "fp8")
    tensors = {name: tensor * 2 if name.endswith("_scale") else tensor for name, tensor in s.load(pair[1]).items()}
    save_file(tensors, folder / "model.safetensors")
    return whole, folder


@pytest.fixture(scope="module")
def on_two_ranks(vllm_site, tmp_path_factory):
    def root():
        return tmp_path_factory.mktemp("two")

    pairs = {case: trained_pair(case, root(), 2) for case in TRAINED | OWN}
    pairs |= {case: published_pair(case, root(), 2) for case in FOLDERS}
    pairs |= {f"fp8 {model_type}": fp8_pair(model_type, root()) for model_type in FP8_TYPES}
    pairs["swapped ranks"] = with_swapped_ranks(pairs["llama"], root())
    pairs["doubled scales"] = with_doubled_scales(pairs["fp8 llama"], root())
    return verdicts(pairs)


@pytest.fixture(scope="module")
def on_four_ranks(vllm_site, tmp_path_factory):
    pairs = {case: trained_pair(case, tmp_path_factory.mktemp("four"), 4) for case in FOUR_HEADED}
    pairs |= {case: published_pair(case, tmp_path_factory.mktemp("four"), 4) for case in FOLDERS}
    return verdicts(pairs)


@pytest.mark.parametrize("case", [*TRAINED, *OWN, *FOLDERS])
def test_two_ranks_are_as_vllm_splits_them(case, on_two_ranks):
    assert_same(on_two_ranks[case], 2)


@pytest.mark.parametrize("case", [*FOUR_HEADED, *FOLDERS])
def test_four_ranks_that_share_kv_heads_are_as_vllm_splits_them(case, on_four_ranks):
    assert_same(on_four_ranks[case], 4)


@pytest.mark.parametrize("model_type", FP8_TYPES)
def test_the_default_loader_takes_fp8(model_type, on_two_ranks):
    assert_same(on_two_ranks[f"fp8 {model_type}"], 2)


@pytest.mark.parametrize("case", ["swapped ranks", "doubled scales"])
def test_the_check_sees_wrong_values(case, on_two_ranks):
    assert [line.split()[0] for line in on_two_ranks[case]] == ["FAIL", "FAIL"]
    assert "differ" in on_two_ranks[case][0]
