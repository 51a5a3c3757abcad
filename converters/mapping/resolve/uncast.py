"""The few tensors that --dtype does not round, as configs/conventions/uncast.yaml lists them."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from converters.core import dtypes
from converters.core.dtypes import DType
from converters.core.tensors import Tensor
from converters.mapping.language.spec import Spec
from converters.support import bundled
from converters.support.text import some_names


@cache
def _endings() -> tuple[str, ...]:
    return tuple(bundled.conventions("uncast")["endings"])


def applies_to(spec: Spec) -> bool:
    """The list is of transformers' names. In a model of the user's own, such a name may mean anything."""
    return spec.config.is_published or not spec.is_generic


def would_be_spoilt(name: str, stored: DType, wanted: DType) -> bool:
    """Whether a tensor is on the list, and the cast would round it."""
    return name.endswith(_endings()) and not np.can_cast(stored, wanted, "safe")


def notices(tensors: Sequence[Tensor], dtype: DType | None) -> Iterator[str]:
    """A notice of the tensors that did not get the `dtype` which the user asked for."""
    if dtype is None:
        return
    floats = (tensor for tensor in tensors if dtypes.is_castable(tensor.dtype))
    if kept := [tensor.name for tensor in floats if would_be_spoilt(tensor.name, tensor.dtype, dtype)]:
        yield f"Not cast to {dtypes.name(dtype)}, since a rounded bias would choose other experts: {some_names(kept)}."
