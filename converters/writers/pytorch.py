"""What torch.save writes: a zip archive of a pickle and one raw entry per tensor."""

import math
import pickle
from collections.abc import Iterable, Sequence

from zlib_ng import zlib_ng

from converters.core import dtypes
from converters.core.boxes import c_strides
from converters.core.tensors import File, Tensor
from converters.writers import Placement, zip_archive
from converters.writers.zip_archive import Member

_STORAGES = {
    "float32": "Float", "float64": "Double", "float16": "Half", "bfloat16": "BFloat16", "int64": "Long",
    "int32": "Int", "int16": "Short", "int8": "Char", "uint8": "Byte", "bool": "Bool",
    "complex64": "ComplexFloat", "complex128": "ComplexDouble",
}  # fmt: skip
# Newer types have no storage class of their own.
_UNTYPED = {
    "uint16", "uint32", "uint64",
    "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu",
}  # fmt: skip


class PyTorch:
    stem, suffix, dtypes = "pytorch_model", ".bin", _STORAGES.keys() | _UNTYPED

    def place(self, file: File) -> Placement:
        members = _members(file, [0] * len(file.tensors))
        offsets, frame = zip_archive.lay_out(members)
        last_offset, last = frame[-1]
        return Placement(tuple(offsets[len(members) - len(file.tensors) :]), last_offset + len(last))

    def frame(self, file: File, checksums: Sequence[int]) -> Iterable[tuple[int, bytes]]:
        return zip_archive.lay_out(_members(file, checksums))[1]


def _members(file: File, checksums: Sequence[int]) -> list[Member]:
    records = {"data.pkl": _state_dict(file.tensors), "byteorder": b"little", "version": b"3\n"}
    members = [Member(f"archive/{name}", len(data), zlib_ng.crc32(data), data) for name, data in records.items()]
    tensors = enumerate(zip(file.tensors, checksums, strict=True))
    return members + [Member(f"archive/data/{key}", tensor.nbytes, crc) for key, (tensor, crc) in tensors]


def _state_dict(tensors: Sequence[Tensor]) -> bytes:
    """Opcodes by hand: the pickle module refers only to classes that it can import. weights_only needs protocol 2."""
    items = b"".join(_text(tensor.name) + _tensor(tensor, key) + pickle.SETITEM for key, tensor in enumerate(tensors))
    return pickle.PROTO + b"\x02" + pickle.EMPTY_DICT + items + pickle.STOP


def _tensor(tensor: Tensor, key: int) -> bytes:
    dtype = dtypes.name(tensor.dtype)
    if dtype in _STORAGES:
        rebuild, last = "_rebuild_tensor_v2", b""
        kind, length = _global("torch", f"{_STORAGES[dtype]}Storage"), math.prod(tensor.shape)
    else:
        rebuild, last = "_rebuild_tensor_v3", _global("torch", dtype)
        kind, length = _global("torch.storage", "UntypedStorage"), tensor.nbytes
    storage = _tuple(_text("storage"), kind, _text(str(key)), _text("cpu"), _number(length)) + pickle.BINPERSID
    strides = c_strides([size or 1 for size in tensor.shape])
    geometry = _number(0) + _tuple(*map(_number, tensor.shape)) + _tuple(*map(_number, strides))
    hooks = _global("collections", "OrderedDict") + pickle.EMPTY_TUPLE + pickle.REDUCE
    return _global("torch._utils", rebuild) + _tuple(storage, geometry, pickle.NEWFALSE, hooks, last) + pickle.REDUCE


def _text(text: str) -> bytes:
    data = text.encode()
    return pickle.BINUNICODE + len(data).to_bytes(4, "little") + data


def _number(number: int) -> bytes:
    if number < 2**31:
        return pickle.BININT + number.to_bytes(4, "little")
    return pickle.LONG1 + b"\x08" + number.to_bytes(8, "little")


def _global(module: str, name: str) -> bytes:
    return pickle.GLOBAL + f"{module}\n{name}\n".encode()


def _tuple(*items: bytes) -> bytes:
    return pickle.MARK + b"".join(items) + pickle.TUPLE
