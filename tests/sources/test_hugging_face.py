"""Hugging Face folders as a storage format: their files, their index, and what only looks like one."""

import json
import os

import numpy as np
import pytest
import support as s
import torch
from published import tiny_folder
from safetensors.torch import save_file

import converters
from converters import sources
from converters.core import dtypes
from converters.storage import locate

INDEX = "model.safetensors.index.json"


def folder_of(folder, tensors):
    folder.mkdir()
    save_file(tensors, folder / "model.safetensors")
    return folder


def bytes_of(tensors):
    return {name: (t.dtype, t.shape, t.reshape(-1).view(torch.uint8).tolist()) for name, t in tensors.items()}


def write_by_hand(file, header, data):
    text = json.dumps(header).encode()
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(len(text).to_bytes(8, "little") + text + data)


@pytest.fixture
def sharded(tmp_path):
    return tiny_folder(tmp_path / "source", shard_size="30kB")


def test_every_dtype_keeps_its_bytes(tmp_path, out):
    ones = torch.ones(3, 8, dtype=torch.uint8)
    tensors = {name: ones.clone().view(getattr(torch, name)) for name in dtypes.SAFETENSORS_CODES}
    tensors |= {"scalar": torch.tensor(2.0), "empty": torch.zeros(0, 3)}
    s.succeed("export", folder_of(tmp_path / "source", tensors), out)
    assert bytes_of(s.load(out)) == bytes_of(tensors)
    assert not (out / "config.json").exists()


def test_a_packed_dtype_is_refused_unless_left_out(tmp_path, out):
    header = {
        "codes": {"dtype": "F4", "shape": [8], "data_offsets": [0, 4]},
        "bias": {"dtype": "F32", "shape": [1], "data_offsets": [4, 8]},
    }
    write_by_hand(tmp_path / "source/model.safetensors", header, bytes(8))
    s.fail(3, ["export", tmp_path / "source", out], "codes is F4")
    assert list(s.exported(tmp_path / "source", out, ignore=["codes"])) == ["bias"]


@pytest.mark.parametrize("mapping", [None, "raw"])
@pytest.mark.parametrize(
    "names",
    [
        ["params.x", "params.y.kernel"],
        ["a.value", "b.value"],
        ["model.x.step", "step", "opt_state.mu.w", "ema.w", "w", "rng", "a/b", "a.b", "{x}*", "q.lora_a", "q.lora_b"],
    ],
)
def test_no_name_is_a_wrapper_or_training_state(names, mapping, tmp_path, out):
    tensors = {name: torch.full((2, 2), float(index)) for index, name in enumerate(names)}
    source = folder_of(tmp_path / "source", tensors)
    s.assert_same(s.exported(source, out, mapping=mapping), tensors)
    assert "training state" not in s.succeed("inspect", source).stdout


def test_shards_behind_links_as_in_the_hubs_cache(sharded, tmp_path, out):
    snapshot = tmp_path / "snapshots/0123abc"
    snapshot.mkdir(parents=True)
    for file in sharded.iterdir():
        (snapshot / file.name).symlink_to(f"../../source/{file.name}")
    assert len(list(snapshot.glob("*.safetensors"))) > 2
    assert converters.convert(snapshot, out).step == "0123abc"
    s.assert_same(s.load(out), s.load(sharded))
    assert not any(file.is_symlink() for file in out.iterdir())


@pytest.mark.parametrize("shard", ["../outside/model.safetensors", "{outside}/model.safetensors"])
def test_an_index_cannot_lead_out_of_the_folder(shard, tmp_path, out):
    outside = folder_of(tmp_path / "outside", {"w": torch.ones(2)})
    s.write(tmp_path / "source" / INDEX, {"weight_map": {"w": shard.format(outside=outside)}})
    s.fail(3, ["export", tmp_path / "source", out], "points outside")


def test_an_index_is_held_to_its_shards(sharded, out):
    index = s.read_json(sharded / INDEX)
    index["weight_map"]["lost.weight"] = index["weight_map"].pop("model.norm.weight")
    s.write(sharded / INDEX, index)
    s.fail(3, ["export", sharded, out], "lacks lost.weight", "holds model.norm.weight, which the index does not list")


@pytest.mark.parametrize("index", ["{", {}, {"weight_map": []}, {"weight_map": {}}, {"weight_map": {"w": None}}])
def test_a_damaged_index(index, tmp_path, out):
    s.write(tmp_path / "source" / INDEX, index)
    s.fail(3, ["export", tmp_path / "source", out], "source")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.unlink(), "is missing"),
        (lambda file: file.write_bytes(file.read_bytes()[:-4]), "[Cc]opy"),
        (lambda file: file.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
    ],
)
def test_a_damaged_shard_is_named(damage, message, sharded, out):
    shard = sorted(sharded.glob("*.safetensors"))[1]
    damage(shard)
    s.fail(3, ["export", sharded, out], shard.name, message)
    assert not out.exists()


def test_the_fingerprint_sees_a_new_save_and_reads_no_weights(sharded, monkeypatch):
    checkpoint = sources.find(locate(sharded)).step(None).step.open(None, False)
    opened, real_open = [], os.open
    monkeypatch.setattr(os, "open", lambda path, *rest: opened.append(path.name) or real_open(path, *rest))
    before = checkpoint.fingerprint()
    assert checkpoint.fingerprint() == before
    os.utime(next(sharded.glob("*.safetensors")), ns=(1, 1))
    assert checkpoint.fingerprint() != before
    assert set(opened) == {INDEX}


def test_pickled_weights_are_refused(tmp_path, out):
    s.write(tmp_path / "source/config.json", {"model_type": "llama"})
    torch.save({"w": torch.ones(2)}, tmp_path / "source/pytorch_model.bin")
    s.fail(3, ["export", tmp_path / "source", out], "pickles", "save_pretrained")


def test_an_adapter_is_refused_alone_and_pointed_out_beside_a_model(tmp_path, out):
    source = s.write(tmp_path / "source/adapter_config.json", {"peft_type": "LORA"}).parent
    save_file({"base_model.model.fc.lora_A.weight": torch.ones(2, 2)}, source / "adapter_model.safetensors")
    s.fail(3, ["export", source, out], "PEFT adapter")
    save_file({"fc.weight": torch.ones(2, 2)}, source / "model.safetensors")
    assert "adapter, which is not applied" in s.succeed("export", source, out).stderr


@pytest.mark.parametrize("flags", [["--tp-layout=dcp"], ["--tp-layout=vllm"], ["--format=pytorch"]])
def test_a_split_export_is_refused(flags, sharded, tmp_path, out):
    s.succeed("export", sharded, tmp_path / "split", "--tp=2", *flags)
    s.fail(3, ["export", tmp_path / "split", out], "split for tensor parallelism")


def test_shards_without_their_index_are_refused(sharded, out):
    (sharded / INDEX).unlink()
    s.fail(3, ["export", sharded, out], f"but not their {INDEX}")


def test_options_and_places_that_do_not_apply(sharded, out):
    s.fail(2, ["export", sharded, out, "--ema"], "no moving averages")
    s.fail(2, ["export", sharded, out, "--item=params"], "no item params")
    s.fail(2, ["export", sharded, sharded / "out"], "overlaps the source")
    s.fail(2, ["orbax2hf", sharded, out], "convert export")


def test_open_checkpoint_reads_the_tensors(sharded):
    arrays = converters.open_checkpoint(sharded)
    s.assert_same({name: np.asarray(array.read()) for name, array in arrays.items()}, s.load(sharded))
