"""Holds a rank's tensors to what vLLM's class has, as configs/conventions/vllm.yaml lists it.

A mapping can write any tensor, and vLLM would find fault with it only on the GPUs, or not at all.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from converters.core.tensors import Tensor
from converters.errors import UsageError
from converters.mapping.language.expressions import NoValueError, parse
from converters.mapping.resolve.model import Model
from converters.support import bundled
from converters.support.globs import fits_any
from converters.support.text import fold_names, some_names

LAYOUT = "vllm"
_Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class _Table:
    """The sections of the file, whose comments explain them. Sizes, shapes and conditions are expressions."""

    defaults: Mapping[str, Any]
    sizes: Mapping[str, str]
    groups: Mapping[str, Mapping[str, Sequence[str]]]
    classes: Mapping[str, Mapping[str, str | bool]]
    requires: Mapping[str, str]
    uncompared: Sequence[str]
    other_heads: Sequence[str]


@cache
def _table() -> _Table:
    return _Table(**bundled.conventions("vllm"))


def require_offered(model: Model) -> None:
    """Refuses a class for which the layout is known not to hold, with the reason."""
    name = _class_name(model)
    if name in _table().classes:
        return
    if fits_any(name, _table().other_heads):
        reason = "it has another head than the language model, which alone was compared with vLLM's"
    elif fits_any(name, _table().uncompared) and LAYOUT not in model.spec.layouts:
        reason = "vLLM's class has tensors of its own kind, and no split of them was compared with vLLM's"
    else:
        return
    raise UsageError(
        f"There is no vllm layout for {name}: {reason}. Leave out --tp: vLLM splits an ordinary export as it loads."
    )


def check_rank(model: Model, tensors: Sequence[Tensor], ranks: int) -> list[str]:
    """Refuses tensors that are not exactly those of the class. Returns a notice if there is no telling."""
    name = _class_name(model)
    if name not in _table().classes:
        return [_not_checked(f"the class {name} is not among those compared" if name else "the config names no class")]
    requirement = _table().requires.get(name, "true")
    try:
        values = _values(model, ranks)
        expected = _expected(name, values, most_layers=len(tensors))
        if not parse(requirement).holds(values):
            raise UsageError(f"vLLM's {name} needs {requirement}, and there would be {ranks}. Give a smaller --tp.")
    except NoValueError as error:
        return [_not_checked(f"in the config, {error}")]
    if problems := list(_problems(name, expected, {tensor.name: tensor.shape for tensor in tensors})):
        raise UsageError(
            f"vLLM's {name} would not load this model from split files. Correct the mapping or the config, "
            "or leave tensors out with --ignore. Without --tp, the export is not held to vLLM's class.",
            problems,
        )
    return []


def _class_name(model: Model) -> str:
    names = model.config.get("architectures")
    return str(names[0]) if isinstance(names, list) and names else ""


def _not_checked(why: str) -> str:
    return f"These tensors were not checked against vLLM's: {why}. They have the names that the mapping gives them."


def _values(model: Model, ranks: int) -> dict[str, Any]:
    """What the table's expressions may use: the config, and one rank's sizes."""
    values = {**_table().defaults, **model.effective_config, **model.config, "ranks": ranks}
    for size, expression in _table().sizes.items():
        values[size] = parse(expression).value(values)
    return values


def _expected(name: str, values: Mapping[str, Any], most_layers: int) -> _Shapes:
    table = _table()
    layers = parse(f"min(num_hidden_layers, {most_layers})").value(values)
    shapes: _Shapes = {}
    for group, condition in table.classes[name].items():
        if not parse(condition).holds(values):
            continue
        for template, sizes in table.groups[group].items():
            shape = tuple(parse(size).value(values) for size in sizes)
            shapes |= {template.format(layer=layer): shape for layer in range(int(layers))}
    return shapes


def _problems(name: str, expected: _Shapes, written: _Shapes) -> Iterator[str]:
    for label in fold_names(tensor for tensor in written if tensor not in expected):
        yield f"it has no place for {label}"
    for label in fold_names(tensor for tensor in expected if tensor not in written):
        yield f"it needs {label}, which this export would lack"
    yield from _conditions_unmet(name, [tensor for tensor in written if tensor not in expected])

    misshapen: dict[str, list[str]] = {}
    for tensor, shape in written.items():
        if tensor in expected and shape != expected[tensor]:
            misshapen.setdefault(f"{expected[tensor]} and would get {shape}", []).append(tensor)
    for difference, tensors in misshapen.items():
        yield f"for {some_names(tensors)} each rank needs the shape {difference}; see to the rules' `tp`"


def _conditions_unmet(name: str, unplaced: Sequence[str]) -> Iterator[str]:
    """What the config would have to say for the class to have some of these tensors."""
    for group, condition in _table().classes[name].items():
        examples = [template.format(layer=0) for template in _table().groups[group]]
        if wanted := [example for example in examples if example in unplaced]:
            yield f"it has {wanted[0]} only where config.json has `{condition}`; a mapping can fix such a key"
