"""The tensors that come from no checkpoint, such as a counter or a mask that a PyTorch module keeps."""

import io
import math
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import partial

from converters.core import dtypes
from converters.core.boxes import Box
from converters.core.dtypes import DType
from converters.core.moves import Move
from converters.core.tensors import Fill, Tensor
from converters.mapping.language.spec import Constant, Spec
from converters.mapping.resolve.derivations import Derivation, Method
from converters.sources import Array, Chunk


@dataclass
class Constants:
    derivations: list[Derivation] = field(default_factory=list)
    # What the engine reads for the constants whose elements differ.
    arrays: dict[str, Array] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for derivation in self.derivations for tensor in derivation.tensors]


def constants_of(spec: Spec, other_tensors: Collection[str], dtype: DType | None) -> Constants:
    """`dtype` is the one that floats are cast to."""
    result, taken = Constants(), set(other_tensors)
    for number, constant in enumerate(spec.constants):
        names = list(_names(constant, other_tensors))
        for name in names:
            if name in taken:
                result.problems.append(f"{constant.where}: {name} is a constant, but something else gives it too")
            taken.add(name)
        array = _array(f"(constant {number + 1} of the mapping)", constant)
        if constant.packed is not None:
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
    unpack = partial(_unpacked, constant.packed or b"")
    chunks = [Chunk(Box.whole(constant.shape), unpack, constant.where, memory=nbytes, stored_bytes=0)]
    return Array(name, constant.shape, constant.dtype, chunks.copy)


def _unpacked(packed: bytes) -> io.BytesIO:
    """The compiler has checked its size."""
    return io.BytesIO(zlib.decompress(packed))
