import shutil
import subprocess

import numpy as np
import pytest
import support as s

import converters
from converters.output import checksums


def export(out, **options):
    converters.convert(s.LLAMA_RUN, out, config=s.LLAMA_CONFIG, **options)


def flip(file, position):
    data = bytearray(file.read_bytes())
    data[position] ^= 1
    file.write_bytes(data)


def test_it_says_what_it_proved_and_what_not(out):
    export(out)
    alone = converters.verify(out)
    assert (len(alone.proved), len(alone.not_checked)) == (1, 2)
    text = s.succeed("verify", out, "--source", s.LLAMA_RUN, "--logits", s.LLAMA / "logits.npz").stdout
    assert text.count("Proved: ") == 3
    assert "Not checked" not in text


@pytest.mark.parametrize(
    ("options", "name", "position", "message"),
    [
        ({}, "model.safetensors", -1, r"checksum of model\.norm\.weight"),
        ({}, "model.safetensors", 50, "outside its tensors"),
        ({}, "config.json", 9, "config.json has changed"),
        ({"format": "pytorch"}, "pytorch_model.bin", 20_000, r"checksum of model\."),
        ({"sha256": True}, "SHA256SUMS", 3, "SHA256SUMS does not agree"),
    ],
)
def test_one_flipped_bit_is_found(options, name, position, message, out):
    export(out, **options)
    converters.verify(out)
    flip(out / name, position)
    s.fail(1, ["verify", out], message)


def test_missing_and_stray_files(out):
    export(out, tp=2)
    next(out.glob("shard-00001-*")).rename(out / "model.safetensors")
    s.fail(1, ["verify", out], "shard-00001.* is missing", "model.safetensors is not part")


def test_pieces_must_cover_each_tensor_even_if_the_manifest_agrees(out):
    export(out, tp=2)
    manifest, first = s.read_json(out / "conversion.json"), next(out.glob("shard-00001-*"))
    del manifest["files"][first.name]
    first.unlink()
    s.write(out / "conversion.json", manifest)
    s.fail(1, ["verify", out], "do not cover .*lm_head")


def test_sha256sum_accepts_the_list(out):
    export(out, sha256=True, max_shard_size="50kB")
    checked = subprocess.run(["sha256sum", "--check", "SHA256SUMS"], cwd=out, check=True, capture_output=True).stdout
    assert checked.count(b": OK") == len(s.contents(out)) - 1


def test_another_source_is_told_by_its_values(tmp_path, out):
    export(out, dtype="bf16")
    s.succeed("verify", out, "--source", shutil.copytree(s.LLAMA_RUN / "1000/default", tmp_path / "renamed"))
    arrays = s.llama_arrays()
    arrays["layers.mlp.up_proj.kernel.value"][1, 2, 3] += 0.1
    s.fail(
        1,
        ["verify", out, "--source", s.save(tmp_path / "other", arrays)],
        r"model.layers.1.mlp.up_proj.weight has other",
    )
    s.fail(1, ["verify", out, "--source", s.FORMATS / "orbax_0.12.13_default"], "cannot have come from")


def test_the_exports_own_step_and_mapping_are_used(tmp_path, out):
    mapping = s.write(tmp_path / "m.yaml", "version: 1\nextends: raw\nadjust: [{to: params, multiply: 2}]\n")
    converters.convert(s.FORMATS / "orbax_0.12.13_manager", out, step=9, mapping=mapping)
    mapping.unlink()
    assert "step 9" in str(converters.verify(out, source=s.FORMATS / "orbax_0.12.13_manager"))


@pytest.mark.parametrize(("dtype", "factor"), [("fp32", 1.005), ("fp16", 1.02), ("bf16", 1.1)])
def test_the_tolerance_suits_the_dtype(dtype, factor, tmp_path, out):
    export(out, dtype=dtype)
    converters.verify(out, logits=s.LLAMA / "logits.npz")
    known = np.load(s.LLAMA / "logits.npz")
    np.savez(tmp_path / "off.npz", input_ids=known["input_ids"], logits=known["logits"] * factor)
    s.fail(1, ["verify", out, "--logits", tmp_path / "off.npz"], "logits differ")
    s.succeed("verify", out, "--logits", tmp_path / "off.npz", "--tolerance=0.2")


@pytest.mark.parametrize("name", ["t5x-1.1", "tf-bert"])
def test_logits_of_other_kinds_of_model(name, out):
    converters.convert(s.GOLDENS / name / "checkpoint", out, config=s.GOLDENS / name / "config.json")
    assert "logits agree" in str(converters.verify(out, logits=s.GOLDENS / name / "golden.npz"))


def test_unusable_input(tmp_path, out):
    s.fail(3, ["verify", tmp_path], "no conversion.json")
    export(out)
    np.savez(tmp_path / "pickled.npz", input_ids=np.array([{}]), logits=np.zeros(1))
    s.fail(2, ["verify", out, "--logits", tmp_path / "pickled.npz"], "numpy.savez")
    manifest = s.read_json(out / "conversion.json")
    s.write(out / "conversion.json", manifest | {"files": {"../pickled.npz": {"size": 1, "crc32": "0"}}})
    s.fail(3, ["verify", out], "not the name of a file in its folder")
    s.write(out / "conversion.json", manifest | {"format_version": 3})
    s.fail(2, ["verify", out], "Upgrade")


@pytest.mark.parametrize("offset", [-1, 0, 10**9, "first"])
def test_a_tensor_with_no_place_of_its_own_is_damage_in_the_manifest(offset, out):
    export(out)
    manifest = s.read_json(out / "conversion.json")
    for tensor in manifest["files"]["model.safetensors"]["tensors"].values():
        tensor["offset"] = offset
    s.write(out / "conversion.json", manifest)
    s.fail(3, ["verify", out], "conversion.json is damaged")


def test_a_fault_of_our_own_is_not_blamed_on_the_manifest(out, monkeypatch):
    export(out)
    monkeypatch.setattr(checksums, "crc32", None)
    with pytest.raises(TypeError):
        converters.verify(out)


def test_the_same_input_gives_the_same_bytes(out):
    export(out / "a", workers=1, format="pytorch")
    export(out / "b", workers=5, format="pytorch")
    assert s.contents(out / "a") == s.contents(out / "b")
