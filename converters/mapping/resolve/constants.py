"""The tensors that come from no checkpoint, such as a counter or a mask that a PyTorch module keeps."""

import io
import math
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from converters.core import dtypes
from converters.core.boxes import Box
from converters.core.dtypes import DType
from converters.core.moves import Move
from converters.core.tensors import Fill, Tensor
from converters.mapping.language.spec import Constant
from converters.mapping.resolve import sincos
from converters.mapping.resolve.derivations import Derivation, Method
from converters.mapping.resolve.matching import Matching
from converters.sources import Array, Chunk


@dataclass
class Constants:
    derivations: list[Derivation] = field(default_factory=list)
    # What the engine reads for the constants whose elements differ.
    arrays: dict[str, Array] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for derivation in self.derivations for tensor in derivation.tensors]


def constants_of(
    matching: Matching, others: Sequence[Tensor], values: Mapping[str, Any] | None, dtype: DType | None
) -> Constants:
    """`values` has the model's sizes and config, unless those are wrong. `dtype` is the one that floats are cast to."""
    other_tensors = [tensor.name for tensor in others] if matching.spec.constants else []
    result, taken = Constants(), set(other_tensors)
    for number, constant in enumerate(matching.spec.constants):
        if constant.instead_of in matching.groups | matching.ignored_groups:
            continue
        if constant.sincos2d:
            if values is None:
                continue
            try:
                constant = replace(constant, shape=sincos.shape_of(constant.sincos2d, values))
            except ValueError as error:
                result.problems.append(f"{constant.targets[0].text} is not stored, and to compute it {error}")
                continue
        if constant.assumption:
            result.notices.append(f"Assumed {constant.assumption}.")
        names = list(_names(constant, other_tensors))
        for name in names:
            if name in taken:
                result.problems.append(f"{constant.where}: {name} is a constant, but something else gives it too")
            taken.add(name)
        array = _array(f"(constant {number + 1} of the mapping)", constant)
        if constant.value is None:
            result.arrays[array.name] = array
        written = dtype if dtype and dtypes.is_castable(constant.dtype) else constant.dtype
        if tensors := tuple(_tensor(name, constant, array, written) for name in names):
            result.derivations.append(Derivation(Method.of_constant(constant), tensors))
    return result


def _names(constant: Constant, other_tensors: Collection[str]) -> Iterator[str]:
    if constant.beside is None:
        yield from (target.fill({}) for target in constant.targets)
        return
    for captures in map(constant.beside.match, other_tensors):
        if captures is not None:
            yield from (target.fill(captures.fields, captures.wildcards) for target in constant.targets)


def _tensor(name: str, constant: Constant, array: Array, dtype: DType) -> Tensor:
    if not math.prod(constant.shape):
        return Tensor(name, constant.shape, dtype, ())
    if constant.value is None:
        return Tensor(name, constant.shape, dtype, (Move.copying(array.name, constant.shape),))
    return Tensor(name, constant.shape, dtype, (), (Fill(Box.whole(constant.shape), constant.value),))


def _array(name: str, constant: Constant) -> Array:
    nbytes = math.prod(constant.shape) * constant.dtype.itemsize
    chunks = [Chunk(Box.whole(constant.shape), partial(_open, constant), constant.where, memory=nbytes, stored_bytes=0)]
    return Array(name, constant.shape, constant.dtype, chunks.copy)


def _open(constant: Constant) -> io.BytesIO:
    """The constant's elements, whose size has been checked."""
    if constant.sincos2d:
        return sincos.table(constant.shape, constant.dtype)
    return io.BytesIO(zlib.decompress(constant.packed or b""))
