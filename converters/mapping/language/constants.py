"""Compiles `constants`: the tensors whose values stand in the mapping itself."""

import base64
import binascii
import math
import zlib

from converters.core import dtypes
from converters.mapping.language import expressions
from converters.mapping.language.names import Pattern, Template
from converters.mapping.language.spec import Constant
from converters.mapping.language.yaml_file import Node, as_list, at
from converters.support import limits
from converters.support.text import size_text

# zlib expands by about a thousand at most, so this much unpacks to a few megabytes.
_PACKED_BYTES_AT_ONCE = 4096
_HOW_TO_PACK = "Make it with base64.b64encode(zlib.compress(array.tobytes()))"


def compile_constant(entry: Node) -> Constant:
    with at(entry.where):
        constant = Constant(
            where=entry.where,
            targets=tuple(map(Template, as_list(entry["to"]))),
            beside=Pattern(entry["beside"], {}) if "beside" in entry else None,
            shape=tuple(map(int, entry.get("shape", ()))),
            dtype=dtypes.parse(entry.get("dtype", "float32")),
            value=entry.get("value"),
            packed=_decoded(entry["packed"]) if "packed" in entry else None,
            sincos2d=tuple(map(expressions.parse, entry["sincos2d"])) if "sincos2d" in entry else None,
            instead_of=entry.get("instead_of"),
            assumption=entry.get("assume"),
        )
        _check(constant)
    return constant


def _decoded(text: str) -> bytes:
    try:
        return base64.b64decode(text)
    except binascii.Error as error:
        raise ValueError(f"`packed` is not base64. {_HOW_TO_PACK}") from error


def _unpacks_to(packed: bytes, nbytes: int) -> bool:
    """Whether this is a whole zlib stream of that many bytes. It is never held whole, nor read far past them."""
    stream, unpacked = zlib.decompressobj(), 0
    for start in range(0, len(packed), _PACKED_BYTES_AT_ONCE):
        try:
            unpacked += len(stream.decompress(packed[start : start + _PACKED_BYTES_AT_ONCE]))
        except zlib.error:
            return False
        if unpacked > nbytes:
            return False
    return stream.eof and unpacked == nbytes


def _check(constant: Constant) -> None:
    contents = [constant.value, constant.packed, constant.sincos2d]
    if sum(content is not None for content in contents) != 1:
        raise ValueError("a constant needs either a `value` or `packed`, or else `sincos2d`")
    if constant.sincos2d and (constant.shape or not dtypes.is_castable(constant.dtype)):
        raise ValueError("`sincos2d` gives the shape of a table of floats, so it takes no `shape` and no other `dtype`")
    nbytes = math.prod(constant.shape) * constant.dtype.itemsize
    if nbytes > limits.CONSTANT_BYTES:
        raise ValueError(f"a constant is larger than the limit of {size_text(limits.CONSTANT_BYTES)}")
    if constant.packed is not None and not _unpacks_to(constant.packed, nbytes):
        raise ValueError(f"`packed` does not hold the {nbytes} bytes that `shape` and `dtype` need. {_HOW_TO_PACK}")
    if constant.value is not None and not dtypes.can_hold(constant.dtype, constant.value):
        raise ValueError(f"{dtypes.name(constant.dtype)} cannot hold the value {constant.value}")
    fields = set(constant.beside.fields) if constant.beside else set()
    wildcards = constant.beside.wildcards if constant.beside else 0
    for target in constant.targets:
        if not set(target.fields) <= fields or target.wildcards != wildcards:
            raise ValueError(f"the indices and wildcards of {target.text!r} must come from a `beside` that has them")
