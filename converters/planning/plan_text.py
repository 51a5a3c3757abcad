"""The parts of a dry run's text: what is done to each array, and where each config value comes from."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from converters.core import dtypes
from converters.core.moves import Arithmetic
from converters.core.tensors import Tensor, arrays_read_by
from converters.mapping.resolve.derivations import Derivation, Method
from converters.support.text import fold, natural_order, some_names, table, without_numbers

_VERBS = {"multiply": "multiplied by", "divide": "divided by", "add": "plus"}
_LONGEST_VALUE = 160


def derivation_lines(derivations: Sequence[Derivation]) -> Iterator[str]:
    """Three lines for each group of tensors that differ only in their numbers: what, from where, and how."""
    groups = []
    for derivation in derivations:
        for label, tensors in fold(derivation.tensors, lambda tensor: tensor.name, _source_kind):
            groups.append((label, tensors, derivation.method))
    groups.sort(key=lambda group: natural_order(group[1][0].name))
    for label, tensors, method in groups:
        first = tensors[0]
        yield f"  {label}  {list(first.shape)} {dtypes.name(first.dtype)}"
        if method.is_constant:
            yield f"      the constant at {method.rule}"
            continue
        arithmetic = max((move.arithmetic for move in first.moves), key=len, default=())
        yield f"      from {_source(tensors, method)}"
        yield f"      {'; '.join(_steps(method, arithmetic))}"


def _source_kind(tensor: Tensor) -> object:
    """Keeps apart the tensors that come from differently named arrays, such as local and global layers."""
    return tensor.dtype, without_numbers(tensor.moves[0].array) if tensor.moves else None


def _source(tensors: Sequence[Tensor], method: Method) -> str:
    arrays = arrays_read_by(tensors)
    text = f"{some_names(arrays, 4) or 'an empty array'}  {list(method.stored_shape)}"
    if method.part:
        text += f", part {method.part}"
    if method.layers:
        text += f", {method.layers}"
    return text


def _steps(method: Method, arithmetic: Arithmetic) -> Iterator[str]:
    order = "transposed" if method.is_transposed else "not transposed"
    yield f"{order}: {method.axes}" if method.axes else "copied"
    if method.joined:
        yield f"joined along {method.joined}"
    if method.flipped:
        yield f"flipped along {' and '.join(method.flipped)}"
    if method.reordered:
        yield f"reordered along {method.reordered}"
    for axis in method.deinterleaved:
        yield f"RoPE pairs reordered along {axis}"
    for operation, operand in arithmetic:
        is_subtraction = operation == "add" and operand < 0
        yield f"minus {-operand:g}" if is_subtraction else f"{_VERBS[operation]} {operand:g}"


def shape_lines(tensors: Sequence[Tensor]) -> list[str]:
    groups = fold(tensors, lambda tensor: tensor.name, lambda tensor: (tensor.shape, tensor.dtype))
    return table([label, *_shape_and_type(alike[0])] for label, alike in groups)


def _shape_and_type(tensor: Tensor) -> list[str]:
    if tensor.encoded:
        return [str(list(tensor.encoded.shape)), tensor.encoded.encoding]
    return [str(list(tensor.shape)), dtypes.name(tensor.dtype)]


def left_out_lines(reasons: Mapping[str, str]) -> list[str]:
    return table([label, reasons[alike[0]]] for label, alike in fold(reasons, str, reasons.get))


def config_lines(config: Mapping[str, Any], origins: Mapping[str, str]) -> list[str]:
    rows = []
    for key in sorted(config):
        value = json.dumps(config[key])
        if len(value) > _LONGEST_VALUE:
            value = f"{value[:_LONGEST_VALUE]}..."
        rows.append([key, f"from {origins[key]}" if key in origins else "", value])
    return table(rows)
