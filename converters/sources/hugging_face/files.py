"""One safetensors file as arrays that stream from it. The library gives only whole tensors, and reads no bucket."""

import operator
from collections.abc import Mapping
from typing import Any

from safetensors import SafetensorError, safe_open

from converters.core import dtypes
from converters.core.boxes import Box
from converters.errors import reason
from converters.sources.base import Array, Chunk, lost_array
from converters.storage import Blob, Location
from converters.support.untrusted import json_object, malformed, parsing

_DTYPES = {code: dtypes.parse(name) for name, code in dtypes.SAFETENSORS_CODES.items()}
# Several of their elements share a byte.
_PACKED = ("F4", "F6_E2M3", "F6_E3M2")
_LENGTH_BYTES = 8


def read_file(file: Location) -> list[Array]:
    """Reads only the header."""
    file.refuse_pointer()
    blob = file.blob()
    if not file.is_remote:
        _validate(file)
    with parsing(file):
        header_size = int.from_bytes(blob.part(0, _LENGTH_BYTES).read(), "little")
        header = json_object(blob.part(_LENGTH_BYTES, header_size).read(), unique_keys=True)
        header.pop("__metadata__", None)
        data_start = _LENGTH_BYTES + header_size
        data = blob.part(data_start, blob.size - data_start)
        return [_array(name, entry, data) for name, entry in header.items()]


def _validate(file: Location) -> None:
    """Has the safetensors library check that the tensors cover the file exactly. It reads only the header."""
    try:
        with safe_open(str(file), framework="numpy"):
            pass
    except SafetensorError as error:
        raise malformed(file, reason(error)) from error
    except (OSError, MemoryError):
        pass  # The library maps the file into memory, which some mounts and limits forbid. Reading works without.


def _array(name: str, entry: Mapping[str, Any], data: Blob) -> Array:
    """The tensor that an entry of the header describes. `data` is all that follows the header."""
    code = entry["dtype"]
    if code in _PACKED:
        damage = f"{name} is {code}, whose elements share bytes and cannot be read. Give an unquantized model."
        return lost_array(name, (), damage)
    if code not in _DTYPES:
        raise ValueError(f"{name} has the unknown dtype {code}")
    shape = tuple(entry["shape"])
    start, end = map(operator.index, entry["data_offsets"])
    stored = data.part(start, end - start)
    chunk = Chunk(Box.whole(shape), stored.open, stored.location, stored.stream_memory)
    array = Array(name, shape, _DTYPES[code], lambda: [chunk])
    if array.nbytes != stored.size:
        raise ValueError(f"{name} has {stored.size:,} bytes, but its shape needs {array.nbytes:,}")
    return array
