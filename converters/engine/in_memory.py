"""A sink that fills NumPy arrays."""

from collections.abc import Sequence

import numpy as np

from converters.core.dtypes import as_bytes
from converters.core.tensors import Tensor
from converters.engine.sink import runs


class InMemory:
    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.values = [np.zeros(tensor.shape, tensor.dtype) for tensor in tensors]

    def write(self, tensor_index: int, offsets: Sequence[int], data: memoryview) -> None:
        target = as_bytes(self.values[tensor_index])
        for offset, run in runs(offsets, data):
            target[offset : offset + len(run)] = run
