import re

import ml_dtypes
import numpy as np
import pytest
import support as s
import torch

import converters

CASES = s.DATA / "quantized"
AS_NAMED = {"version": 1, "generic": True, "rules": [{"from": "**", "to": "**"}]}


@pytest.fixture
def as_named(tmp_path):
    """A mapping that neither renames nor transposes."""
    return s.write(tmp_path / "as-named.yaml", AS_NAMED)


def codes(*shape, dtype=np.int8):
    return np.random.default_rng(shape).integers(-8, 8, shape).astype(dtype)


def scales(*shape):
    return np.random.default_rng(shape).uniform(0.01, 0.1, shape).astype(np.float32)


def spread(tiled, shape):
    values = np.asarray(tiled, np.float32)
    for axis, size in enumerate(shape):
        values = np.repeat(values, size // values.shape[axis], axis)
    return values


def as_qwix(name, qvalue, scale, zero_point=None):
    leaves = {"qvalue": qvalue, "scale": scale, "zero_point": zero_point}
    return {f"{name}.array.{key}": leaf for key, leaf in leaves.items() if leaf is not None}


def notices(report):
    return "\n".join(report.notices)


@pytest.mark.parametrize("case", sorted(file.parent.name for file in CASES.glob("*/floats.npz")))
def test_weights_are_those_that_the_library_computes(case, as_named, out):
    got = s.exported(CASES / case / "checkpoint", out, mapping=as_named)
    want = dict(np.load(CASES / case / "floats.npz"))
    assert sorted(got) == sorted(want)
    for name, values in want.items():
        np.testing.assert_allclose(got[name], values, rtol=1e-6, err_msg=name)
    s.succeed("verify", out, "--source", CASES / case / "checkpoint")


def test_padded_tiles_are_told_from_equal_ones_by_their_codes(out):
    source = CASES / "qwix-padded/checkpoint"
    s.fail(2, ["export", source, out, "--dry-run"], r"padded\.kernel: its codes show tiles of unequal sizes")
    assert "from qwix's int8, in tiles of 8." in notices(converters.convert(source, out, ignore=["padded.*"]))


def test_a_tile_that_was_pruned_to_zeros_does_not_look_padded(as_named, out):
    tiles = s.normal(2, 128, 1024)
    qvalue = np.round(tiles / np.abs(tiles).max(axis=1, keepdims=True) * 127).astype(np.int8).reshape(256, 1024)
    qvalue[:128, 5] = 0
    source = s.save(out / "source", as_qwix("fc.kernel", qvalue, scales(2, 1024)))
    got = s.exported(source, out / "out", mapping=as_named)
    s.assert_same(got, {"fc.kernel": qvalue * spread(scales(2, 1024), qvalue.shape)})


def test_every_stored_array_is_accounted_for(out):
    source = CASES / "qwix-activations/checkpoint"
    report = converters.convert(source, out)
    assert "Dequantized 1 weight from qwix's int8" in notices(report)
    assert "quantized its activations" in notices(report)
    assert s.read_json(out / "conversion.json")["left_out"] == {
        "params.fc.kernel.array.scale": "applied to its quantized weight",
        "params.fc.dot_general0_lhs_scale.array": "for quantizing activations",
    }
    text = s.succeed("orbax2hf", source, out.with_name("other"), "--dry-run").stdout
    assert all(name in text for name in s.restore(source) if "norm" not in name)


@pytest.mark.parametrize(
    ("shape", "tiles", "codes_axes", "scale_axes"),
    [
        ((96, 40), (3, 40), ("x", "y"), ()),  # Shards end inside tiles.
        ((96, 40), (4, 5), (None, "x"), ("y",)),
        ((12, 200, 300), (1, 25, 300), (), (None, None, "x")),  # Every head needs all the scales again.
        ((1200, 4, 300), (400, 4, 300), ("y",), (None, "x")),  # Several windows, and blocks that end inside tiles.
        ((4, 600, 300), (4, 300, 300), (), ()),
        ((4, 300_000), (2, 100_000), (), ()),  # A row is longer than a block.
        ((96, 40), (1, 1), ("x",), ()),
    ],
)
def test_scales_may_be_chunked_unlike_their_codes(shape, tiles, codes_axes, scale_axes, as_named, tmp_path):
    qvalue, scale = codes(*shape, dtype=ml_dtypes.int4), scales(*tiles)
    zero_point = codes(*tiles, dtype=ml_dtypes.int4)
    leaves = as_qwix("w", s.shard(qvalue, *codes_axes, x=4, y=2), s.shard(scale, *scale_axes, x=4, y=2), zero_point)
    source = s.save(tmp_path / "ckpt", leaves)
    want = {"w": (qvalue.astype(np.float32) - spread(zero_point, shape)) * spread(scale, shape)}
    for workers in (1, 4):
        s.assert_same(s.exported(source, tmp_path / f"out{workers}", mapping=as_named, workers=workers), want)


def test_the_scales_dtype_is_the_models_and_there_is_one_rounding(tmp_path):
    qvalue, scale = codes(16, 8), scales(1, 8).astype(ml_dtypes.bfloat16)
    source = s.save(tmp_path / "ckpt", as_qwix("fc.kernel", qvalue, scale))
    exact = torch.tensor(qvalue * scale.astype(np.float32)).T
    converters.convert(source, tmp_path / "own")
    converters.convert(source, tmp_path / "wide", dtype="fp32")
    assert s.load(tmp_path / "own")["fc.weight"].dtype == torch.bfloat16
    assert torch.equal(s.load(tmp_path / "own")["fc.weight"], exact.bfloat16())
    assert torch.equal(s.load(tmp_path / "wide")["fc.weight"], exact)


def test_gemmas_einsums_are_divided_and_get_their_usual_names(as_named, tmp_path, out):
    kernel, scale = codes(2, 6, 4), 1 / scales(2, 1, 4)
    modules = {"attn.q_einsum._IntEinsum_0": "attn.q_einsum.w", "mlp._IntEinsum_linear": "mlp.linear"}
    modules["attn.kv_einsum"] = "attn.kv_einsum.w"
    arrays = {f"{module}.{key}": leaf for module in modules for key, leaf in {"kernel": kernel, "scale": scale}.items()}
    got = s.exported(s.save(tmp_path / "ckpt", arrays), out, mapping=as_named)
    s.assert_same(got, dict.fromkeys(modules.values(), kernel / scale))


@pytest.mark.parametrize("options", [{}, {"tp": 2}, {"format": "pytorch"}], ids=str)
def test_a_family_gives_the_same_files_as_from_floats(options, tmp_path):
    name = "maxtext-llama3.1-scanned"
    floats = s.golden_weights(name)
    quantized = {}
    for key, values in floats.items():
        if key.endswith(".kernel"):
            scale = scales(2, *values.shape[1:])
            quantized |= as_qwix(key, codes(*values.shape), scale)
            floats[key] = codes(*values.shape) * spread(scale, values.shape)
        else:
            quantized[key] = values
    files = []
    for label, arrays in {"floats": floats, "quantized": quantized}.items():
        source = s.save(tmp_path / label, {f"params.params.{key}": values for key, values in arrays.items()})
        converters.convert(source, tmp_path / f"{label}-out", **s.golden_options(name), **options)
        files.append({k: v for k, v in s.contents(tmp_path / f"{label}-out").items() if k != "conversion.json"})
    assert files[0] == files[1]
    s.succeed("verify", tmp_path / "quantized-out", "--source", source)
    assert name.removesuffix("-scanned") in s.succeed("inspect", source).stdout


def test_like_and_draft_see_floats(tmp_path, out):
    source, floats = CASES / "gemma-in-place/checkpoint", np.load(CASES / "gemma-in-place/floats.npz")
    twin = torch.nn.Sequential(torch.nn.Linear(16, 8), torch.nn.LayerNorm(8))
    np.testing.assert_allclose(s.exported(source, out, like=twin)["0.weight"], floats["fc.kernel"].T, rtol=1e-6)
    s.succeed("verify", out, "--source", source)

    draft = s.write(tmp_path / "draft.yaml", s.succeed("mapping", "draft", source).stdout)
    got = s.exported(source, tmp_path / "drafted", mapping=draft)
    np.testing.assert_allclose(got["fc.weight"], floats["fc.kernel"].T, rtol=1e-6)


WHOLE = as_qwix("fc.kernel", codes(8, 4), scales(2, 4), codes(2, 4))
REFUSED = {
    "lost scale": ({"fc.kernel.array.qvalue": codes(8, 4)}, "scale is missing"),
    "lost codes": ({"fc.kernel.array.scale": scales(1, 4)}, "codes are missing"),
    "bare codes": ({"fc.kernel": codes(8, 4)}, "scale is missing"),
    "uneven tiles": (as_qwix("fc.kernel", codes(8, 4), scales(3, 4)), r"scale of shape \[3, 4\] does not fit"),
    "another rank": (as_qwix("fc.kernel", codes(4, 4), scales(4)), "does not fit"),
    "zero point": (WHOLE | {"fc.kernel.array.zero_point": codes(3, 4)}, "zero point of shape"),
    "integer scale": (as_qwix("fc.kernel", codes(8, 4), codes(1, 4)), "not a float"),
    "unsigned": (as_qwix("fc.kernel", codes(8, 4, dtype=np.uint8), scales(1, 4)), "uint8 is not supported"),
    "awq": (WHOLE | {"fc.kernel.awq_scale": scales(8)}, "awq_scale: an unknown part"),
    "multiplier": ({"fc.kernel": codes(8, 4), "fc.scale": scales(1, 4)}, "all below 1"),
    "offset": ({"fc.kernel": codes(8, 4), "fc.scale": 1 / scales(1, 4), "fc.zero_point": codes(4)}, "unknown part"),
    "unknown": ({"fc.w": codes(8, 4), "fc.w_scale": scales(4)}, "unknown library"),
    "float8": ({"fc.kernel": codes(8, 4, dtype=ml_dtypes.float8_e4m3fn), "fc.kernel_scale": scales(4)}, "float8"),
    "praxis": ({"fc.w": codes(8, 4), "fc.w_quantized_scale": scales(4)}, "Praxis"),
    "gptq": ({"fc.quantized_kernel": codes(4, 4, dtype=np.uint8), "fc.kernel_scale": scales(8, 1)}, "GPTQ"),
}


@pytest.mark.parametrize(("arrays", "why"), REFUSED.values(), ids=REFUSED)
def test_what_cannot_be_applied_is_refused_and_raw_copies_it(arrays, why, tmp_path, out):
    source = s.save(tmp_path / "ckpt", arrays | {"fc.bias": s.normal(4)})
    s.fail(2, ["orbax2hf", source, out], why, "--mapping raw")
    assert not out.exists()
    converters.convert(source, out, mapping="raw")
    assert sorted(s.load(out)) == sorted([*arrays, "fc.bias"])


@pytest.mark.parametrize("leaf", ["qvalue", "scale", "zero_point"])
def test_ignore_takes_a_weight_whole_or_not_at_all(leaf, tmp_path, out):
    source = s.save(tmp_path / "ckpt", WHOLE | {"fc.bias": s.normal(4)})
    s.fail(2, ["orbax2hf", source, out, "--ignore", f"*.{leaf}"], "--ignore names only some")
    assert list(s.exported(source, out, ignore="fc.kernel")) == ["fc.bias"]


def test_aqt_is_refused_by_name(out):
    with pytest.raises(converters.MappingError, match="AQT") as stop:
        converters.convert(CASES / "aqt/checkpoint", out)
    got = s.exported(CASES / "aqt/checkpoint", out, ignore=re.findall("--ignore '(.*?)'", str(stop.value)))
    assert got["fc.weight"].dtype == np.float32


def test_what_only_looks_quantized_is_left_alone(tmp_path, out):
    arrays = {"fc.kernel": s.normal(4, 4), "fc.scale": s.normal(4), "mask": codes(4, 4), "logit_scale": s.normal(1)}
    report = converters.convert(s.save(tmp_path / "ckpt", arrays), out, mapping=s.write(tmp_path / "m.yaml", AS_NAMED))
    s.assert_same(s.load(out), arrays)
    assert "quantiz" not in notices(report)


@pytest.mark.parametrize("pattern", ["**.array.{}", "fc.kernel.array.{}"])
def test_rules_for_the_stored_leaves_keep_them(pattern, tmp_path, out):
    keys = ["qvalue", "scale", "zero_point"]
    target = "**.{}" if "*" in pattern else "fc.kernel.{}"
    rules = [{"from": pattern.format(key), "to": target.format(key)} for key in keys]
    source = s.save(tmp_path / "ckpt", WHOLE)
    report = converters.convert(source, out, mapping=s.write(tmp_path / "m.yaml", {"version": 1, "rules": rules}))
    assert "Not dequantized" in notices(report)
    s.assert_same(s.load(out), {f"fc.kernel.{key}": WHOLE[f"fc.kernel.array.{key}"] for key in keys})
    s.succeed("verify", out, "--source", source)


def test_an_earlier_releases_export_of_the_codes_still_verifies():
    case = CASES / "qwix-activations"
    assert s.load(case / "released")["fc.kernel.array.qvalue"].dtype == torch.int8
    s.succeed("verify", case / "released", "--source", case / "checkpoint")


def keras_model(*layers, shape=(5, 16)):
    import keras

    keras.utils.set_random_seed(0)
    return keras.Sequential([keras.Input(shape), *layers])


@pytest.mark.parametrize("file", ["model.keras", "model.weights.h5"])
def test_keras_int8_is_near_the_weights_before_quantizing(file, as_named, tmp_path, out):
    from keras import layers

    model = keras_model(
        layers.Embedding(16, 16, name="table"),
        layers.Dense(16, name="square"),
        layers.EinsumDense("btd,ndh->btnh", (5, 3, 4), name="heads_first"),
        layers.EinsumDense("btnh,nhd->btd", (5, 6), name="joined"),
        layers.EinsumDense("btd,dnh->bthn", (5, 4, 3), name="swapped"),
        layers.EinsumDense("btnh,hd->btnd", (5, 4, 3), name="alike"),
        layers.ReversibleEmbedding(7, 7, tie_weights=False, name="reversible"),
        shape=(5,),
    )
    want = {f"{layer.name}.{weight.name}": weight.numpy() for layer in model.layers for weight in layer.weights}
    model.quantize("int8")
    (model.save if file.endswith(".keras") else model.save_weights)(tmp_path / file)
    report = converters.convert(tmp_path / file, out, mapping=as_named)
    got = s.load(out)
    assert sorted(got) == sorted(want)
    for name, values in want.items():
        np.testing.assert_allclose(got[name], values, atol=np.abs(values).max() / 250, err_msg=name)
    assert re.search(r"Assumed that these kernels end in their output axes.*: alike\.kernel\.", notices(report))


@pytest.mark.parametrize("block_size", [None, 8])
@pytest.mark.parametrize("kind", ["Dense", "Embedding"])
def test_keras_int4_is_refused(kind, block_size, tmp_path, out):
    import keras

    model = keras_model(keras.layers.Dense(32) if kind == "Dense" else keras.layers.Embedding(20, 32))
    model.quantize(config=keras.quantizers.Int4QuantizationConfig(block_size=block_size))
    model.save(tmp_path / "model.keras")
    with pytest.raises(converters.MappingError, match="int4"):
        converters.convert(tmp_path / "model.keras", out)
    assert not out.exists()
