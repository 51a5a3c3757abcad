"""What cannot be read is named by its content, with the way out."""

import pickle
import shutil

import numpy as np
import pytest
import support as s
import torch


def equinox(file):
    """As tree_serialise_leaves does, after the line of settings that Equinox's manual suggests."""
    file.write(b'{"width": 3}\n')
    np.save(file, s.normal(3, 3))
    np.save(file, s.normal(3))


@pytest.mark.parametrize(
    ("write", "advice"),
    [
        (equinox, "Equinox.*Orbax"),
        (lambda file: pickle.dump({"w": s.normal(3)}, file), "Pickles.*numpy.savez"),
        (lambda file: torch.save({"w": torch.zeros(3)}, file), "PyTorch model already"),
        (lambda file: torch.save({}, file, _use_new_zipfile_serialization=False), "PyTorch model already"),
    ],
)
def test_a_file_under_any_name(write, advice, tmp_path, out):
    with (tmp_path / "model").open("wb") as file:
        write(file)
    s.fail(3, ["export", tmp_path / "model", out], advice)


def test_a_decision_forest_is_not_exported_as_its_few_variables(tmp_path, out):
    saved_model = next(s.FORMATS.glob("*/saved_model.pb")).parent
    forest = shutil.copytree(saved_model, tmp_path / "forest")
    for name in ("data_spec.pb", "header.pb", "nodes-00000-of-00001"):
        s.write(forest / "assets" / f"5f1c{name}", "")
    s.fail(3, ["tf2hf", forest, out], "decision forest")
    s.fail(3, ["export", forest / "assets", out], "decision forest")
