"""The formats that keep a checkpoint in one file, read by ranges."""

import shutil

import numpy as np
import pytest
import support as s
from buckets import upload


@pytest.mark.parametrize("name", ["stored.npz", "deflated.npz", "zoo.keras", "zoo.h5", "sharded.weights.json"])
def test_a_bucket_gives_what_the_disk_gives(name, url, tmp_path, out):
    folder = shutil.copytree(s.DATA / "keras/3", tmp_path / "in", ignore=shutil.ignore_patterns("callback*", "adapt*"))
    arrays = {"fc/kernel": s.normal(300, 400).T, "fc/bias": s.normal(300)}
    np.savez(folder / "stored.npz", **arrays)
    np.savez_compressed(folder / "deflated.npz", **arrays)
    upload(folder, f"{url}/in")
    s.assert_same(s.exported(f"{url}/in/{name}", out / "bucket"), s.exported(folder / name, out / "disk"))
