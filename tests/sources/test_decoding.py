"""A damaged file is reported as damage, and nothing else is."""

import json
import shutil

import numpy as np
import pytest
import support as s
from safetensors.numpy import save_file

import converters
from converters.sources.hugging_face import read_folder
from converters.storage import locate

OUR_LOGIC = [
    ("orbax_0.12.13_default", "orbax.tree._Tree._zarr_array"),
    ("orbax_0.12.13_default", "orbax.zarr.Zarr.chunk"),
    ("flax_0.7.0_save_checkpoint_legacy", "orbax.tree._inline_array"),
    ("tf_2.22.0_keras3", "tensorflow.names._readable"),
    ("tf_2.22.0_partitioned", "tensorflow.bundle.tile_exactly"),
    ("tf_2.22.0_v1_format", "tensorflow.single_file._chunk"),
]


@pytest.mark.parametrize("bug", [TypeError, AttributeError])
@pytest.mark.parametrize(("name", "function"), OUR_LOGIC)
def test_a_bug_of_ours_is_not_blamed_on_the_file(name, function, bug, out, monkeypatch):
    def broken(*_, **__):
        raise bug("our own mistake")

    monkeypatch.setattr(f"converters.sources.{function}", broken)
    source = s.FORMATS / name / s.read_json(s.FORMATS / f"{name}.expected.json")["open_at"][0]
    with pytest.raises(bug, match="our own mistake"):
        converters.convert(source, out, mapping="raw")


def test_a_value_of_the_wrong_type_is_damage(tmp_path):
    folder = shutil.copytree(s.FORMATS / "orbax_0.12.13_default", tmp_path / "ckpt")
    s.write(folder / "_METADATA", {"tree_metadata": 5})
    s.fail(3, ["inspect", folder], "_METADATA is damaged")


def test_safetensors_whose_tensors_overlap_are_refused(tmp_path):
    file = tmp_path / "model.safetensors"
    save_file({"a": np.zeros(2, np.float32), "b": np.ones(2, np.float32)}, file)
    assert read_folder(locate(tmp_path))["b"].read().tolist() == [1, 1]
    entry = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}
    header = json.dumps({"a": entry, "b": entry}).encode()
    file.write_bytes(len(header).to_bytes(8, "little") + header + file.read_bytes()[-16:])
    with pytest.raises(converters.SourceError, match="safetensors is damaged"):
        read_folder(locate(tmp_path))
