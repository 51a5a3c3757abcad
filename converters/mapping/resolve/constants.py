"""The tensors that come from no checkpoint, such as a counter or a mask that a PyTorch module keeps."""

import io
import math
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from converters.core import dtypes
from converters.core.boxes import Box
from converters.core.dtypes import DType
from converters.core.moves import Move
from converters.core.tensors import Fill, Tensor
from converters.errors import MappingError
from converters.mapping.language.names import Captures
from converters.mapping.language.spec import Constant
from converters.mapping.language.yaml_file import at
from converters.mapping.resolve import sincos
from converters.mapping.resolve.derivations import Derivation, Method
from converters.mapping.resolve.matching import Matching
from converters.mapping.resolve.tensors import require_room_for_tensors
from converters.sources import Array, Chunk
from converters.support import limits
from converters.support.text import size_text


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
        besides = _besides(constant, other_tensors)
        with at(constant.where):
            require_room_for_tensors(len(besides) * len(constant.targets), already=len(taken))
        names = [target.fill(*captures) for captures in besides for target in constant.targets]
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


def require_within_limit(tensors: Sequence[Tensor], constant_arrays: Collection[str]) -> None:
    """Counts every byte of a model that comes from no checkpoint, since a few lines can ask for any number."""
    nbytes = 0
    for tensor in tensors:
        if tensor.fills:
            nbytes += sum(fill.box.size for fill in tensor.fills) * tensor.dtype.itemsize
        elif tensor.moves and tensor.moves[0].array in constant_arrays:
            nbytes += tensor.nbytes
    if nbytes > limits.ALL_CONSTANTS_BYTES:
        raise MappingError(
            f"The mapping's constants and fills come to {size_text(nbytes)}, past the limit of "
            f"{size_text(limits.ALL_CONSTANTS_BYTES)}. Use fewer or smaller ones."
        )


def _besides(constant: Constant, other_tensors: Collection[str]) -> list[Captures]:
    """What fills the constant's names, once for each tensor that it lies beside."""
    if constant.beside is None:
        return [Captures({}, ())]
    return [captures for captures in map(constant.beside.match, other_tensors) if captures is not None]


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
