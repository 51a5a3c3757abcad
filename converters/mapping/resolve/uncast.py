"""The few tensors that --dtype leaves as stored, as configs/conventions/uncast.yaml lists them."""

from collections.abc import Iterator, Sequence
from functools import cache

from converters.core import dtypes
from converters.core.dtypes import DType
from converters.core.tensors import Tensor
from converters.support import bundled
from converters.support.text import some_names


@cache
def _endings() -> tuple[str, ...]:
    return tuple(bundled.conventions("uncast")["endings"])


def is_uncast(name: str) -> bool:
    return name.endswith(_endings())


def notices(tensors: Sequence[Tensor], dtype: DType | None) -> Iterator[str]:
    """A notice of the tensors that did not get the `dtype` which the user asked for."""
    if dtype is None:
        return
    if kept := [tensor.name for tensor in tensors if tensor.dtype != dtype and is_uncast(tensor.name)]:
        yield f"Not cast to {dtypes.name(dtype)}, since a rounded bias would choose other experts: {some_names(kept)}."
