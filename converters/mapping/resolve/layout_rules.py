"""Spells out a mapping's `layouts` section for one model."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from converters.core.tensors import Join, Needs
from converters.errors import MappingError
from converters.mapping.language.axes import positions
from converters.mapping.language.layouts import JoinRule, LayoutRules, ScalarRule
from converters.mapping.language.spec import Spec
from converters.mapping.language.yaml_file import at
from converters.mapping.resolve.layer_kinds import LayerKinds
from converters.mapping.resolve.tensors import require_room_for_tensors
from converters.mapping.resolve.ties import all_true


def needs_of(
    spec: Spec, layout: str, names: Collection[str], sizes: Mapping[str, int], config: Mapping[str, Any]
) -> Needs:
    """What a layout's consumer expects of the model with these tensors, sizes and config."""
    rules = spec.layouts.get(layout, LayoutRules())
    kinds = LayerKinds(spec, sizes, config)
    join_rules = [join for join in rules.joins if all_true(join.when, config)]
    _require_room(join_rules, rules.scalars, sizes)
    joins: list[Join] = []
    for join in join_rules:
        with at(join.where):
            joins += _joins(join, names, sizes, kinds)
    scalars: dict[str, float] = {}
    for scalar in rules.scalars:
        with at(scalar.where):
            for indices in _indices(scalar.target.fields, sizes):
                scalars[scalar.target.fill(indices)] = scalar.value
    needs = Needs(
        joins=tuple(joins),
        scalars=scalars,
        repeat=frozenset(map(spec.label, rules.repeat)),
        pad={spec.label(axis): multiple for axis, multiple in rules.pad.items()},
        renamed=dict(rules.rename),
    )
    unrenamed = {*names, *(join.name for join in joins)}
    if needs.renamed and len(set(map(needs.name_for, unrenamed))) < len(unrenamed):
        raise MappingError(f"In {spec.name}, layouts.{layout}.rename gives two tensors the same name. Change it.")
    return needs


def _require_room(joins: Sequence[JoinRule], scalars: Sequence[ScalarRule], sizes: Mapping[str, int]) -> None:
    """Counts the names that all the rules stand for, before any is made."""
    total = 0
    rules: list[JoinRule | ScalarRule] = [*joins, *scalars]
    for rule in rules:
        templates = rule.parts if isinstance(rule, JoinRule) else (rule.target,)
        axes = {axis for template in (rule.target, *templates) for axis in template.fields}
        count = len(templates) * math.prod(sizes.get(axis, 1) for axis in axes)
        with at(rule.where):
            require_room_for_tensors(count, already=total)
        total += count


def _indices(axes: Sequence[str], sizes: Mapping[str, int]) -> Iterator[dict[str, int]]:
    for axis in axes:
        if axis not in sizes:
            raise ValueError(f"{axis!r} is not among the model's sizes")
    return positions(axes, sizes)


def _joins(rule: JoinRule, names: Collection[str], sizes: Mapping[str, int], kinds: LayerKinds) -> Iterator[Join]:
    """A join for each layer. One whose parts are all absent is for another form of the family."""
    stacked = _stacked_axes(rule)
    for outer in _indices(rule.target.fields, sizes):
        if not kinds.includes(rule.kind, outer):
            continue
        target = rule.target.fill(outer)
        rows = [tuple(part.fill(outer | inner) for part in rule.parts) for inner in _indices(stacked, sizes)]
        parts = [name for row in rows for name in row]
        absent = [name for name in parts if name not in names]
        if len(absent) == len(parts):
            continue
        if absent:
            raise ValueError(f"{target} needs {absent[0]}, which the model lacks")
        yield Join(target, tuple(rows), bool(stacked), rule.keeps_parts)


def _stacked_axes(rule: JoinRule) -> list[str]:
    """An index that the parts have and the result lacks becomes the result's first dimension."""
    axes = {axis for part in rule.parts for axis in part.fields} - set(rule.target.fields)
    has_wildcards = any(template.wildcards for template in (rule.target, *rule.parts))
    if len(axes) > 1 or has_wildcards:
        raise ValueError("a join stacks along one index at the most, and takes no wildcards")
    return list(axes)
