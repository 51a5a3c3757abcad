"""The tensors of a Hugging Face folder, as arrays for the way back."""

from converters.core import dtypes
from converters.core.boxes import Box
from converters.errors import SourceError, UsageError
from converters.sources.base import Array, Chunk, by_name
from converters.storage import Location
from converters.support.untrusted import json_object, parsing

_SINGLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_DTYPES = {"F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64", "I64": "int64", "I32": "int32"}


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
    """Only the header is parsed here: the safetensors library gives whole tensors, and reads no bucket."""
    file.refuse_pointer()
    blob, arrays = file.blob(), []
    with parsing(file):
        size = int.from_bytes(blob.part(0, 8).read(), "little")
        header = json_object(blob.part(8, size).read())
        header.pop("__metadata__", None)
        for name, entry in header.items():
            if entry["dtype"] not in _DTYPES:
                raise UsageError(f"{name} is {entry['dtype']}, so the model is quantized. Give an unquantized one.")
            shape, (start, end) = tuple(entry["shape"]), entry["data_offsets"]
            data = blob.part(8 + size + start, end - start)
            chunks = [Chunk(Box.whole(shape), data.open, file, data.stream_memory)]
            arrays.append(Array(name, shape, dtypes.parse(_DTYPES[entry["dtype"]]), chunks.copy))
    return arrays
