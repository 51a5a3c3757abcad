"""Files that NumPy wrote."""

import shutil
import zipfile

import ml_dtypes
import numpy as np
import pytest
import support as s

import converters
from converters.sources import slabs

SAVES = [np.savez, np.savez_compressed]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("byte_order", "<>")
def test_every_form_of_an_array(save, order, byte_order, path, out, monkeypatch):
    """The largest takes many slabs, and several bookmarks in its deflated stream."""
    monkeypatch.setattr(slabs, "SLAB_BYTES", 100_000)
    arrays = {
        "large": s.normal(300, 200, 5),
        "integers": np.arange(12, dtype=np.int16).reshape(3, 4),
        "empty": np.zeros((0, 3), np.float32),
        "scalar": np.array(1.5),
    }
    save(path, **{name: x.astype(x.dtype.newbyteorder(byte_order), order=order) for name, x in arrays.items()})
    s.assert_same(s.exported(path, out, mapping="raw"), arrays)


def test_keys_are_paths_and_text_is_no_array(path, out):
    kernel = s.normal(3, 4)
    np.savez(path, **{"params/fc/kernel": kernel, "params.head.kernel": kernel, "step": 7, "note": "text"})
    assert set(converters.open_checkpoint(path)) == {"params.fc.kernel", "params.head.kernel", "step"}
    s.assert_same(s.exported(path, out), {"fc.weight": kernel.T, "head.weight": kernel.T})


def test_two_raw_bytes_are_bfloat16(path):
    values = s.normal(3, 4).astype(ml_dtypes.bfloat16)
    np.savez(path, w=values, transposed=values.T)
    assert np.load(path)["w"].dtype == "V2"
    arrays = converters.open_checkpoint(path)
    assert arrays["w"].dtype == values.dtype
    assert np.array_equal(arrays["w"].read(), values)
    assert np.array_equal(arrays["transposed"].read(), values.T)


def test_zip64_and_any_name(tmp_path, out, monkeypatch):
    arrays = {"a": s.normal(30), "b": s.normal(40)}
    with monkeypatch.context() as patch, (tmp_path / "download").open("wb") as file:
        patch.setattr(zipfile, "ZIP64_LIMIT", 10)
        np.savez(file, **arrays)
    assert b"PK\x06\x06" in (tmp_path / "download").read_bytes()
    s.assert_same(s.exported(tmp_path / "download", out), arrays)


def test_a_pickle_is_refused_unless_it_is_left_out(path, out):
    np.savez(path, w=s.normal(3), tree=np.array({"a": 1}, object))
    s.fail(3, ["export", path, out], "tree.npy", "pickle")
    assert s.exported(path, out, ignore=["tree"]).keys() == {"w"}


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("order", "CF")
def test_a_flipped_bit_is_found(save, order, path, out):
    save(path, w=np.asarray(s.normal(400, 300), order=order))
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    s.fail(3, ["export", path, out], "w.npy", "damaged")
    assert not out.exists()


def test_a_file_that_is_cut_short(path, out):
    np.savez(path, w=s.normal(100))
    path.write_bytes(path.read_bytes()[:300])
    s.fail(3, ["export", path, out], "cut short")


@pytest.mark.parametrize("pattern", ["ckpt_{}.npz", "checkpoint.npz-{}"])
def test_numbered_files_are_a_run(pattern, tmp_path, out):
    (run := tmp_path / "run").mkdir()
    for step in (9, 10):
        with (run / pattern.format(step)).open("wb") as file:
            np.savez(file, w=np.full(2, step, np.float32))
    assert s.exported(run, out)["w"].tolist() == [10, 10]
    assert s.exported(run, tmp_path / "chosen", step=9)["w"].tolist() == [9, 9]
    s.succeed("verify", out, "--source", run)


def test_samples_in_an_orbax_run_are_not_its_steps(tmp_path):
    run = shutil.copytree(s.LLAMA_RUN, tmp_path / "run")
    np.savez(run / "samples_5000.npz", images=s.normal(2))
    assert converters.open_checkpoint(run).keys() == converters.open_checkpoint(s.LLAMA_RUN).keys()


def test_a_folder_with_one_file_points_to_it(path, tmp_path, out):
    np.savez(path, w=s.normal(2))
    s.fail(3, ["export", tmp_path, out], "Did you mean .*model.npz")
