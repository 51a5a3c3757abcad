"""Compiles `constants`: the tensors whose values stand in the mapping itself."""

import base64
import math

from converters.core import dtypes
from converters.mapping.language.names import Pattern, Template
from converters.mapping.language.spec import Constant
from converters.mapping.language.yaml_file import Node, as_list, at
from converters.support import limits
from converters.support.text import size_text


def compile_constant(entry: Node) -> Constant:
    with at(entry.where):
        constant = Constant(
            where=entry.where,
            targets=tuple(map(Template, as_list(entry["to"]))),
            beside=Pattern(entry["beside"], {}) if "beside" in entry else None,
            shape=tuple(map(int, entry.get("shape", ()))),
            dtype=dtypes.parse(entry.get("dtype", "float32")),
            value=entry.get("value"),
            packed=base64.b64decode(entry["packed"]) if "packed" in entry else None,
        )
        _check(constant)
    return constant


def _check(constant: Constant) -> None:
    if math.prod(constant.shape) * constant.dtype.itemsize > limits.CONSTANT_BYTES:
        raise ValueError(f"a constant is larger than the limit of {size_text(limits.CONSTANT_BYTES)}")
    if constant.value is not None and not dtypes.can_hold(constant.dtype, constant.value):
        raise ValueError(f"{dtypes.name(constant.dtype)} cannot hold the value {constant.value}")
    fields = set(constant.beside.fields) if constant.beside else set()
    wildcards = constant.beside.wildcards if constant.beside else 0
    for target in constant.targets:
        if not set(target.fields) <= fields or target.wildcards != wildcards:
            raise ValueError(f"the indices and wildcards of {target.text!r} must come from a `beside` that has them")
