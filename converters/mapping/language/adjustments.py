"""Compiles `adjust` entries, of a whole mapping or of one rule."""

from converters.core.moves import Operation
from converters.mapping.language import expressions
from converters.mapping.language.names import Template
from converters.mapping.language.spec import Adjustment
from converters.mapping.language.yaml_file import Node, as_list, at
from converters.support.globs import Globs

OPERATIONS: dict[str, Operation] = {"multiply": "multiply", "divide": "divide", "add": "add"}


def compile_adjustments(entries: Node | list[Node]) -> tuple[Adjustment, ...]:
    return tuple(map(_adjustment, as_list(entries)))


def _adjustment(entry: Node) -> Adjustment:
    with at(entry.where):
        steps = [(OPERATIONS[key], expressions.parse(entry[key])) for key in entry if key in OPERATIONS]
        only = tuple(map(Template, entry["only"])) if "only" in entry else None
    return Adjustment(
        where=entry.where,
        tensors=Globs(as_list(entry.get("to", "*"))),
        only=only,
        steps=tuple(steps),
        deinterleave=entry.get("deinterleave"),
        part=entry.get("part"),
        when=tuple(entry.get("when", ())),
    )
