"""The tensors of a Hugging Face folder, as arrays for hf2orbax."""

import operator
from collections.abc import Iterator
from typing import NamedTuple

from safetensors import SafetensorError, safe_open

from converters.core import dtypes
from converters.core.boxes import Box, Shape
from converters.errors import SourceError, UsageError, reason
from converters.sources.base import Array, Chunk, by_name, check_name, check_shape
from converters.storage import Blob, Location
from converters.support.untrusted import json_object, malformed, parsing

_SINGLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_DTYPES = {"F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64", "I64": "int64", "I32": "int32"}
_LENGTH_BYTES = 8


class _Entry(NamedTuple):
    name: str
    shape: Shape
    dtype: dtypes.DType
    data: Blob


def read_folder(folder: Location) -> dict[str, Array]:
    entries = folder.entries()
    if not entries:
        raise SourceError(f"{folder} is no folder. Give a Hugging Face model's folder.")
    if _SINGLE in entries:
        names = [_SINGLE]
    elif _INDEX in entries:
        with parsing(folder / _INDEX):
            names = sorted(set(map(str, json_object((folder / _INDEX).read())["weight_map"].values())))
    else:
        raise UsageError(f"{folder} has neither {_SINGLE} nor its index. Give an unsplit model saved as safetensors.")
    return by_name(array for name in names for array in _read_file(folder / name))


def _read_file(file: Location) -> list[Array]:
    """Arrays that stream from the file. The safetensors library gives only whole tensors, and reads no bucket."""
    file.refuse_pointer()
    blob = file.blob()
    if not file.is_remote:
        _validate(file)
    with parsing(file):
        entries = list(_decode_header(blob))
    return [_array(entry) for entry in entries]


def _validate(file: Location) -> None:
    """Has the safetensors library check that the tensors cover the file exactly. It reads only the header."""
    try:
        with safe_open(str(file), framework="numpy"):
            pass
    except SafetensorError as error:
        raise malformed(file, reason(error)) from error
    except (OSError, MemoryError):
        pass  # The library maps the file into memory, which some mounts and limits forbid. Reading works without.


def _decode_header(file: Blob) -> Iterator[_Entry]:
    header_size = int.from_bytes(file.part(0, _LENGTH_BYTES).read(), "little")
    header = json_object(file.part(_LENGTH_BYTES, header_size).read())
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if entry["dtype"] not in _DTYPES:
            raise UsageError(f"{name} is {entry['dtype']}, so the model is quantized. Give an unquantized one.")
        dtype = dtypes.parse(_DTYPES[entry["dtype"]])
        shape = tuple(entry["shape"])
        check_name(name)
        check_shape(shape, dtype)
        start, end = map(operator.index, entry["data_offsets"])
        yield _Entry(name, shape, dtype, file.part(_LENGTH_BYTES + header_size + start, end - start))


def _array(entry: _Entry) -> Array:
    chunk = Chunk(Box.whole(entry.shape), entry.data.open, entry.data.location, entry.data.stream_memory)
    return Array(entry.name, entry.shape, entry.dtype, lambda: [chunk])
