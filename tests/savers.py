"""Saves any float32 arrays, given by dotted names, as one step of a run in each format that has runs.

T5X and TensorFlow are not installed, so their files are imitated. tests/sources reads those that the real ones wrote.
"""

import struct

import google_crc32c
import h5py
import numpy as np
import support as s
import tensorstore
from flax import serialization
from flax.traverse_util import unflatten_dict


def orbax(run, step, arrays):
    s.save(run / str(step), arrays)


def msgpack(run, step, arrays):
    (run / f"checkpoint_{step}").write_bytes(serialization.msgpack_serialize(unflatten_dict(arrays, sep=".")))


def t5x(run, step, arrays):
    folder = run / f"checkpoint_{step}"
    specs = {}
    for name, values in arrays.items():
        _zarr(folder / f"target.{name}", values)
        store = {"driver": "file", "path": f"target.{name}/"}
        specs[name] = {"driver": "zarr", "dtype": "float32", "kvstore": store, "metadata": {"shape": [*values.shape]}}
    optimizer = {"target": unflatten_dict(specs, sep="."), "state": {"step": np.int32(step)}}
    (folder / "checkpoint").write_bytes(serialization.msgpack_serialize({"version": 3, "optimizer": optimizer}))


def big_vision(run, step, arrays):
    for name, values in arrays.items():
        _zarr(run / f"checkpoint.bv-{step:09}" / f"params.{name}".replace(".", "~"), values)
    s.write(run / "checkpoint.bv-LAST", f"{step:09}")


def npz(run, step, arrays):
    np.savez(run / f"step_{step}.npz", **{name.replace(".", "/"): values for name, values in arrays.items()})


def keras(run, step, arrays):
    """Keras 2's file of weights."""
    with h5py.File(run / f"weights_{step}.h5", "w") as file:
        file.attrs["layer_names"] = sorted({name.split(".")[0].encode() for name in arrays})
        for name, values in arrays.items():
            file[f"{name.split('.')[0]}/{name.replace('.', '/')}:0"] = values


def tensorflow(run, step, arrays):
    """A bundle: the values end to end, and a table that says where each lies."""
    data, entries = b"", {b"": _number(1, 1)}
    for key, values in sorted((name.replace(".", "/").encode(), values) for name, values in arrays.items()):
        shape = b"".join(_message(2, _number(1, size)) for size in values.shape)
        place = _number(4, len(data)) + _number(5, values.nbytes)
        entries[key] = _number(1, 1) + _message(2, shape) + place + b"\x35" + _crc(values.tobytes())
        data += values.tobytes()
    (run / f"model.ckpt-{step}.data-00000-of-00001").write_bytes(data)
    (run / f"model.ckpt-{step}.index").write_bytes(_table(entries))


def _zarr(folder, values):
    spec = {"driver": "zarr", "kvstore": f"file://{folder}", "metadata": {"compressor": {"id": "gzip"}}}
    tensorstore.open(spec, create=True, dtype=values.dtype, shape=values.shape).result().write(values).result()


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + _varint(number // 128)


def _number(field, number):
    return _varint(field * 8) + _varint(number)


def _message(field, data):
    return _varint(field * 8 + 2) + _varint(len(data)) + data


def _crc(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def _table(entries):
    file = bytearray()

    def add_block(rows):
        """Returns its offset and size."""
        block = b"".join(b"\0" + _varint(len(key)) + _varint(len(value)) + key + value for key, value in rows.items())
        block += struct.pack("<II", 0, 1)
        handle = _varint(len(file)) + _varint(len(block))
        file.extend(block + b"\0" + _crc(block + b"\0"))
        return handle

    data = add_block(entries)
    handles = add_block({}) + add_block({b"\xff": data})
    return file + handles.ljust(40, b"\0") + bytes.fromhex("57fb808b247547db")


BY_FORMAT = {save.__name__: save for save in (orbax, msgpack, t5x, big_vision, tensorflow, keras, npz)}
