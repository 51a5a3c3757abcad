"""NaN and infinity are found in every float type, and every command says so."""

import json

import ml_dtypes
import numpy as np
import pytest
import support as s

import converters
from converters.core import dtypes
from converters.engine.non_finite import NonFinite, find_in
from converters.sources.base import ChunkReader

SMALL_FLOATS = ["float16", *(name for name in vars(ml_dtypes) if name.startswith(("float", "bfloat")))]


def found_in(values):
    return find_in(dtypes.as_bytes(values), values.dtype)


@pytest.mark.parametrize("name", SMALL_FLOATS)
def test_every_bit_pattern_is_told_as_numpy_tells_it(name):
    dtype = dtypes.parse(name)
    every = np.arange(2 ** ml_dtypes.finfo(dtype).bits).astype(f"u{dtype.itemsize}").view(dtype)
    with np.errstate(invalid="ignore"):
        is_nan, is_infinite = np.isnan(every), np.isinf(every)
    finite = every[~is_nan & ~is_infinite]
    assert not found_in(finite)
    for kind, patterns in ((NonFinite.NAN, every[is_nan]), (NonFinite.INFINITY, every[is_infinite])):
        for position in range(len(patterns)):
            pattern = patterns[position : position + 1]
            assert found_in(pattern) == found_in(np.concatenate([finite[::97], pattern])) == {kind}


@pytest.mark.parametrize("name", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf, -np.inf])
def test_wide_floats_and_both_parts_of_complex_numbers(name, value):
    limits = np.finfo(name)
    for position in (2, 3):
        parts = np.array([limits.max, limits.min, 1, 2], limits.dtype)
        assert not found_in(parts.view(name))
        parts[position] = value
        assert found_in(parts.view(name)) == {NonFinite.NAN if np.isnan(value) else NonFinite.INFINITY}


@pytest.mark.parametrize("name", ["int8", "uint16", "int32", "int64", "bool", "int4"])
def test_integers_are_always_finite(name):
    assert not find_in(memoryview(b"\xff" * 16), dtypes.parse(name))


@pytest.fixture(scope="module")
def diverged(tmp_path_factory):
    arrays = {f"layers_{index}.kernel": s.normal(300, 200) for index in range(4)}
    for index in range(3):
        arrays[f"layers_{index}.kernel"][170, 33] = np.nan
    arrays["mask"] = np.array([0, -np.inf], np.float32)
    return s.save(tmp_path_factory.mktemp("diverged") / "ckpt", arrays)


@pytest.mark.parametrize("flags", [["--mapping=raw"], [], ["--dtype=bf16"], ["--dtype=fp16", "--format=pytorch"]])
def test_the_export_its_manifest_and_verify_name_the_tensors(flags, diverged, out):
    result = s.succeed("orbax2hf", diverged, out, "--json", *flags)
    leaf = "kernel" if "--mapping=raw" in flags else "weight"
    sentence = f"Found NaN in layers_{{0..2}}.{leaf}, and infinity in mask."
    expected = {f"layers_{index}.{leaf}": ["NaN"] for index in range(3)} | {"mask": ["infinity"]}
    assert sentence in result.stderr
    assert json.loads(result.stdout)["non_finite"] == list(expected)
    (file,) = s.read_json(out / "conversion.json")["files"].values()
    assert {name: entry["non_finite"] for name, entry in file["tensors"].items() if "non_finite" in entry} == expected
    assert sentence in s.succeed("verify", out).stdout
    assert json.loads(s.succeed("verify", out, "--source", diverged, "--json").stdout)["non_finite"] == list(expected)


def test_verify_finds_what_an_older_manifest_does_not_record(diverged, out):
    report = converters.convert(diverged, out)
    manifest = s.read_json(out / "conversion.json")
    for tensor in manifest["files"]["model.safetensors"]["tensors"].values():
        tensor.pop("non_finite", None)
    s.write(out / "conversion.json", manifest)
    assert len(report.non_finite) == 4
    assert converters.verify(out).non_finite == report.non_finite


def test_an_error_stops_at_the_first_and_publishes_nothing(diverged, tmp_path, out, monkeypatch):
    read, finish = [], ChunkReader.finish
    monkeypatch.setattr(ChunkReader, "finish", lambda reader: read.append(reader) or finish(reader))
    s.fail(3, ["orbax2hf", diverged, out, "--non-finite=error", "--workers=1"], "NaN in layers_0.weight", "--step")
    assert len(read) == 1
    assert not list(tmp_path.iterdir())


def test_a_finite_model_passes_without_a_word(out):
    report = converters.convert(s.LLAMA_RUN, out, config=s.LLAMA_CONFIG, non_finite="error")
    verification = converters.verify(out)
    assert report.non_finite == verification.non_finite == verification.notices == ()
    assert "non_finite" not in (out / "conversion.json").read_text()


def test_ranks_name_a_tensor_once_and_hf2orbax_names_its_array(tmp_path, out):
    arrays = s.llama_arrays()
    arrays["lm_head.kernel.value"][0] = np.nan
    source = s.save(tmp_path / "ckpt", arrays)
    assert converters.convert(source, out / "split", config=s.LLAMA_CONFIG, tp=2).non_finite == ("lm_head.weight",)
    converters.convert(source, out / "whole", config=s.LLAMA_CONFIG)
    assert "NaN in lm_head.kernel" in s.succeed("hf2orbax", out / "whole", out / "back", "--mapping=nnx-llama").stderr
