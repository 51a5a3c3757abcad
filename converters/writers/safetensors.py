"""safetensors: a JSON header, then the tensors' bytes with no gaps."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from converters.core import dtypes
from converters.core.tensors import File
from converters.errors import UsageError
from converters.writers import Placement

_HEADER_LIMIT = 100_000_000


class Safetensors:
    stem, suffix, dtypes = "model", ".safetensors", dtypes.SAFETENSORS_CODES

    def place(self, file: File) -> Placement:
        header, starts = _header(file)
        size = len(header) + sum(tensor.nbytes for tensor in file.tensors)
        return Placement(tuple(len(header) + starts[tensor.name] for tensor in file.tensors), size)

    def frame(self, file: File, checksums: Sequence[int]) -> Iterable[tuple[int, bytes]]:
        return [(0, _header(file)[0])]


def _header(file: File) -> tuple[bytes, dict[str, int]]:
    entries: dict[str, Any] = {"__metadata__": {"format": "pt", **file.metadata}}
    starts, end = {}, 0
    # Widest elements first, so that every tensor is aligned.
    for tensor in sorted(file.tensors, key=lambda tensor: -tensor.dtype.itemsize):
        if tensor.name in entries:
            raise UsageError(f"safetensors reserves the name {tensor.name}. Rename it, or use --format pytorch.")
        starts[tensor.name], end = end, end + tensor.nbytes
        dtype = dtypes.SAFETENSORS_CODES[dtypes.name(tensor.dtype)]
        entries[tensor.name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": (starts[tensor.name], end)}
    text = json.dumps(entries, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > _HEADER_LIMIT:
        raise UsageError(f"{file.name} would list more tensors than safetensors allows. Lower --max-shard-size.")
    return len(text).to_bytes(8, "little") + text, starts
