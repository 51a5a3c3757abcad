"""Files that Keras 3 and Keras 2 wrote, against what each loads back. tests/data/make_keras.py makes them."""

import json
import shutil
import sys
import zipfile

import numpy as np
import pytest
import support as s

import converters
from converters import sources
from converters.storage import locate

KERAS = s.DATA / "keras"


def opened(path):
    return sources.find(locate(path)).step(None).step.open(None, False)


def by_path(checkpoint):
    """The weights, and their moving averages under `average/`."""
    paths = {name: "/".join(array.path) for name, array in checkpoint.arrays.items()}
    found = [(paths[name], array) for name, array in checkpoint.arrays.items() if not array.is_state]
    found += [(f"average/{paths[a.average_of]}", a) for a in checkpoint.arrays.values() if a.average_of]
    assert len(dict(found)) == len(found)
    return {path: array.read().astype(np.float32) for path, array in found}


def expected(version, model, averages=True):
    arrays = np.load(KERAS / version / f"{model}.expected.npz")
    return {path: values for path, values in arrays.items() if averages or not path.startswith("average/")}


@pytest.mark.parametrize(
    ("version", "file", "model", "averages"),
    [
        ("3", "zoo.keras", "zoo", True),
        ("3", "zoo.h5", "zoo", True),
        ("3", "zoo.weights.h5", "zoo", False),
        ("3", "sharded.weights.json", "zoo", False),
        ("3", "sharded_00002.weights.h5", "zoo", False),
        ("3", "norms.keras", "norms", False),
        ("3", "adapters", "adapters", False),
        ("3", "adapters/model.weights.h5", "adapters", False),
        ("3", "callback", "callback", True),
        ("2", "zoo.h5", "zoo", True),
        ("2", "zoo-weights.h5", "zoo", False),
        ("2", "norms.keras", "norms", False),
    ],
)
def test_each_variable_gets_the_name_that_keras_gives_it(version, file, model, averages):
    checkpoint = opened(KERAS / version / file)
    s.assert_same(by_path(checkpoint), expected(version, model, averages))
    assert not checkpoint.notices


def test_a_file_without_layer_names_takes_them_from_its_config():
    """Keras 2 records no name for the two directions."""
    want = {path.replace("ward_gru", "ward_layer"): values for path, values in expected("2", "zoo").items()}
    s.assert_same(by_path(opened(KERAS / "2/zoo.keras")), want)


def test_a_file_with_neither_names_nor_config_goes_by_its_keys():
    got, want = by_path(opened(KERAS / "2/zoo.weights.h5")), expected("2", "zoo")
    assert np.array_equal(got["sequential/dense_1/kernel"], want["inner/second/kernel"])
    assert np.array_equal(got["depthwise_conv2d/depthwise_kernel"], want["spatial/depthwise_kernel"])
    assert np.array_equal(got["multi_head_attention/key/bias"], want["mha/key/bias"])


def test_a_custom_layer_is_not_taken_for_one_with_the_same_shapes():
    checkpoint = opened(KERAS / "3/subclassed.keras")
    s.assert_same(by_path(checkpoint), expected("3", "subclassed"))
    [notice] = checkpoint.notices
    assert "variables of scale are" in notice


def test_variables_that_only_the_config_tells_apart_keep_their_numbers(out):
    result = s.succeed("export", KERAS / "3/norms.weights.h5", out)
    assert s.load(out).keys() == {"bn.0", "bn.1", "bn.2", "ln.0"}
    assert "bn, ln" in result.stderr


@pytest.mark.parametrize(
    ("source", "model", "layer"), [("zoo.keras", "zoo", "inner/second"), ("callback", "callback", "net/fc")]
)
def test_ema_exports_the_averages_beside_the_statistics(source, model, layer, out):
    want = expected("3", model)
    tensors = s.exported(KERAS / "3" / source, out, ema=True)
    assert np.array_equal(tensors[layer.replace("/", ".") + ".weight"], want[f"average/{layer}/kernel"].T)
    assert any(name.endswith("bn.running_mean") for name in tensors)


def repacked(source, path, compression=zipfile.ZIP_STORED, edit_config=lambda config: None):
    with zipfile.ZipFile(source) as original, zipfile.ZipFile(path, "w", compression) as packed:
        config = json.loads(original.read("config.json"))
        edit_config(config)
        packed.writestr("model.weights.h5", original.read("model.weights.h5"))
        packed.writestr("config.json", json.dumps(config))
    return path


def test_averages_are_not_paired_once_another_layer_was_frozen(tmp_path, out):
    """The last two layers have the same shapes, so the average of the first would fit the second."""

    def freeze(config):
        config["config"]["layers"][-1]["config"]["layers"][1]["config"]["trainable"] = False

    source = repacked(KERAS / "3/zoo.keras", tmp_path / "frozen.keras", edit_config=freeze)
    s.fail(2, ["export", source, out, "--ema"], "frozen", "finalize_variable_values")


def test_a_deflated_archive_under_any_name(tmp_path):
    source = repacked(KERAS / "3/zoo.keras", tmp_path / "download", zipfile.ZIP_DEFLATED)
    s.assert_same(by_path(opened(source)), expected("3", "zoo"))


def test_a_flipped_bit_in_an_archive_is_found(tmp_path, out):
    data = bytearray((KERAS / "3/zoo.keras").read_bytes())
    data[data.index(expected("3", "zoo")["embed/embeddings"].tobytes())] ^= 1
    (tmp_path / "model.keras").write_bytes(data)
    s.fail(3, ["export", tmp_path / "model.keras", out], "CRC")
    assert not out.exists()


@pytest.mark.parametrize("name", ["zoo.keras", "zoo.h5"])
def test_a_file_that_is_cut_short(name, tmp_path, out):
    (tmp_path / name).write_bytes((KERAS / "3" / name).read_bytes()[:50_000])
    s.fail(3, ["export", tmp_path / name, out], name, "again")


def test_a_lost_shard_is_named(tmp_path, out):
    for file in KERAS.glob("3/sharded*"):
        shutil.copy(file, tmp_path)
    (tmp_path / "sharded_00001.weights.h5").unlink()
    s.fail(3, ["export", tmp_path, out], "sharded_00001.weights.h5 is missing")
    (tmp_path / "sharded.weights.json").unlink()
    assert "one shard of several" in s.succeed("export", tmp_path / "sharded_00000.weights.h5", out).stderr


def test_a_shard_cannot_lie_outside_the_folder(tmp_path, out):
    index = s.write(tmp_path / "in/m.weights.json", {"weight_map": {"/layers/dense/vars": "../m_00000.weights.h5"}})
    s.fail(3, ["export", index, out], "points outside")


def test_numbered_files_are_a_run(tmp_path, out):
    shutil.copy(KERAS / "3/zoo.weights.h5", tmp_path / "epoch-9.weights.h5")
    shutil.copy(KERAS / "3/norms.weights.h5", tmp_path / "epoch-10.weights.h5")
    shutil.copy(KERAS / "3/zoo.weights.h5", tmp_path / "best.h5")
    result = s.succeed("export", tmp_path, out)
    assert "bn.0" in s.load(out)
    assert "Skipped best.h5" in result.stderr


@pytest.mark.parametrize("command", ["orbax2hf", "tf2hf"])
def test_the_older_commands_point_to_export(command, out):
    s.fail(2, [command, KERAS / "3/zoo.keras", out], "convert export")


def test_a_missing_h5py_names_the_extra(monkeypatch, out):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(converters.errors.UsageError, match=r"\[keras\] extra"):
        converters.convert(KERAS / "3/zoo.keras", out)
