"""Encodes tensors on their way to the sink. The rest of the engine moves their floats like any others."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from converters.core.dtypes import Values, as_bytes
from converters.core.tensors import Encoded, Tensor
from converters.encodings import ENCODINGS
from converters.encodings.base import Rounding
from converters.engine.sink import Sink, runs
from converters.errors import SourceError

# Takes a tensor's index. It is told of all a tensor's rows before the sink has them.
OnRounding = Callable[[int, Rounding], None]

_FLOAT32 = np.dtype(np.float32)
# An encoding's temporary arrays then stay in the processor's cache.
_ELEMENTS_AT_ONCE = 1 << 16


class Encoder:
    """A sink for `tensors`, among which one of floats stands for all the tensors that it is encoded into."""

    def __init__(self, outputs: Sequence[Tensor], sink: Sink, on_rounding: OnRounding) -> None:
        self._outputs, self._sink, self._on_rounding = outputs, sink, on_rounding
        self._indices = _indices_by_source(outputs)
        self.tensors = [as_floats(outputs[indices[0]]) for indices in self._indices]

    def write(self, tensor_index: int, offsets: Sequence[int], data: memoryview) -> None:
        indices = self._indices[tensor_index]
        encoded = self._outputs[indices[0]].encoded
        if encoded is None:
            self._sink.write(indices[0], offsets, data)
            return
        width = encoded.shape[-1]
        row_bytes = width * _FLOAT32.itemsize
        for offset, run in runs(offsets, data):
            if offset % row_bytes or len(run) % row_bytes:
                raise AssertionError("an encoding was given part of a row")
            self._write_rows(indices, encoded, offset // row_bytes, np.frombuffer(run, _FLOAT32).reshape(-1, width))

    def _write_rows(self, indices: Sequence[int], encoded: Encoded, first_row: int, rows: Values) -> None:
        outputs = [self._outputs[index] for index in indices]
        results = [np.empty((len(rows), output.shape[-1]), output.dtype) for output in outputs]
        step = max(1, _ELEMENTS_AT_ONCE // rows.shape[1])
        for start in range(0, len(rows), step):
            with np.errstate(all="ignore"):
                part = ENCODINGS[encoded.encoding].encode(rows[start : start + step])
            if not math.isfinite(part.rounding.error + part.rounding.largest):
                raise _unencodable(encoded)
            self._on_rounding(indices[0], part.rounding)
            for output, result in zip(outputs, results, strict=True):
                assert output.encoded
                result[start : start + step] = part.outputs[output.encoded.output].reshape(-1, output.shape[-1])
        for index, result in zip(indices, results, strict=True):
            self._sink.write(index, [first_row * result[0].nbytes], as_bytes(result))


def encodes(tensors: Sequence[Tensor]) -> bool:
    return any(tensor.encoded for tensor in tensors)


def as_floats(tensor: Tensor) -> Tensor:
    """What a tensor's moves fill."""
    if tensor.encoded is None:
        return tensor
    return replace(tensor, name=tensor.encoded.source, shape=tensor.encoded.shape, dtype=_FLOAT32)


def _indices_by_source(tensors: Sequence[Tensor]) -> list[list[int]]:
    groups: dict[int | str, list[int]] = {}
    for index, tensor in enumerate(tensors):
        groups.setdefault(tensor.encoded.source if tensor.encoded else index, []).append(index)
    return list(groups.values())


def _unencodable(encoded: Encoded) -> SourceError:
    return SourceError(
        f"{encoded.source} holds NaN, infinity or a value too large for {encoded.encoding}, which would spoil its "
        "neighbours too. Choose an earlier --step, or leave out --quantize.",
        is_permanent=True,
    )
