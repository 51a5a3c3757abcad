"""HDF5 in the forms that tools such as h5repack give a Keras file, and in those that must be refused."""

import h5py
import numpy as np
import pytest
import support as s

from converters.sources import slabs

KERNEL = s.normal(37, 21)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.weights.h5"


@pytest.fixture
def variables(path):
    """The group of a dense layer's variables. The test closes its file."""
    return h5py.File(path, "w").create_group("layers/dense/vars")


@pytest.mark.parametrize(
    "storage",
    [
        {"dtype": ">f4"},
        {"chunks": (5, 4)},
        {"chunks": (5, 21), "compression": "gzip", "shuffle": True, "fletcher32": True},
        {"chunks": (37, 2), "compression": "lzf", "dtype": ">f4"},
    ],
    ids=str,
)
def test_every_way_to_store_an_array(storage, variables, path, out, monkeypatch):
    monkeypatch.setattr(slabs, "SLAB_BYTES", 500)
    variables.create_dataset("0", data=KERNEL, **storage)
    variables.file.close()
    s.assert_same(s.exported(path, out), {"dense.weight": KERNEL.T})


def external_link(group, other):
    group["0"] = h5py.ExternalLink(other, "kernel")


def soft_link(group, other):
    group["0"] = h5py.SoftLink("/elsewhere")


def external_storage(group, other):
    group.create_dataset("0", (2, 2), "f4", external=[(other, 0, 16)])


def virtual(group, other):
    layout = h5py.VirtualLayout(KERNEL.shape, "f4")
    layout[:] = h5py.VirtualSource(other, "kernel", KERNEL.shape)
    group.create_virtual_dataset("0", layout)


def cycle(group, other):
    group["again"] = group.parent


def deep(group, other):
    group.create_group("/".join("a" * 70))


def never_written(group, other):
    group.create_dataset("0", (1 << 20, 1 << 20), "f4")


def partly_written(group, other):
    group.create_dataset("0", (8, 8), "f4", chunks=(4, 8), compression="gzip")[:4] = 1


def other_filter(group, other):
    group.create_dataset("0", data=KERNEL, scaleoffset=2)


@pytest.mark.parametrize(
    ("fill", "cause"),
    [
        (external_link, "is a link"),
        (soft_link, "is a link"),
        (external_storage, "other files"),
        (virtual, "other files"),
        (cycle, "second name"),
        (deep, "limit of 64"),
        (never_written, "lacks some of its data"),
        (partly_written, "lacks some of its data"),
        (other_filter, "another method"),
    ],
)
def test_what_leads_out_of_the_file_or_makes_data_up_is_refused(fill, cause, variables, path, tmp_path, out):
    with h5py.File(tmp_path / "other.h5", "w") as other:
        other["kernel"] = KERNEL
    fill(variables, str(tmp_path / "other.h5"))
    variables.file.close()
    s.fail(3, ["export", path, out], cause)


def test_a_file_from_another_program(path, out):
    with h5py.File(path, "w") as file:
        file["images"] = np.zeros(3)
    s.fail(3, ["export", path, out], "Keras did not write it", "numpy.savez")


@pytest.mark.parametrize("offset", [8841, 2128], ids=["crash", "endless loop"])
def test_damage_that_brings_the_library_down(offset, path, out):
    """The bytes are the type of a layer's name, and a size in the heap that holds the names."""
    data = bytearray((s.DATA / "keras/3/norms.weights.h5").read_bytes())
    data[offset] = 255
    path.write_bytes(data)
    s.fail(3, ["export", path, out], "damaged")
