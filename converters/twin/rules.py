"""Writes pieces as the rules of an ordinary mapping, with repeated layers folded."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from converters.mapping.language.axes import Axes, Side
from converters.mapping.language.names import Pattern, escape
from converters.mapping.language.spec import PART
from converters.support.text import grouped_by_name, natural_order
from converters.twin.layers import Misfit
from converters.twin.pieces import Piece

_TOKEN = re.compile(r"[0-9]+|[^\W\d_]+|.", re.S)
_NUMBER = re.compile(r"([0-9]+)")
_MOST_FOLDED = 200

Entry = dict[str, Any]


@dataclass(frozen=True)
class _Rule:
    """The rule for one array."""

    array: str
    target: str
    # Its other keys, such as `axes`.
    keys: Entry
    # For each stacked axis in the target, what its positions are called there.
    tables: Mapping[str, tuple[str, ...]]


@dataclass
class Rules:
    entries: list[Entry] = field(default_factory=list)
    numbering: dict[str, dict[int, str]] = field(default_factory=dict)

    def index_for(self, texts: dict[int, str]) -> str:
        """The name of an index whose numbers are written as these texts."""
        for name, known in self.numbering.items():
            if known == texts:
                return name
        name = f"n{len(self.numbering) + 1}"
        self.numbering[name] = texts
        return name


def write_rules(pieces: Sequence[Piece], fills: Mapping[str, float]) -> Rules:
    """`fills` has the value of each joined tensor's parts that no piece gives. Raises Misfit if no rules say this."""
    by_array: dict[str, list[Piece]] = defaultdict(list)
    given_parts: dict[str, set[int]] = defaultdict(set)
    for piece in pieces:
        by_array[piece.source.name].append(piece)
        if piece.treatment.join:
            given_parts[piece.tensor].add(piece.treatment.join.position)
    single = []
    for array in sorted(by_array, key=natural_order):
        first = by_array[array][0]
        single.append(_rule(by_array[array], given_parts[first.tensor], fills.get(first.tensor, 0)))

    rules = Rules()
    for alike in grouped_by_name(single, lambda rule: rule.array, lambda _: None):
        for group in _foldable(alike):
            rules.entries.append(_entry(group, alike, rules))
    return rules


def _rule(pieces: Sequence[Piece], given_parts: set[int], fill: float) -> _Rule:
    """All the layers of a stacked array, and all the parts of a fused one, must be treated alike."""
    first, treatment = pieces[0], pieces[0].treatment
    if any(piece.treatment != treatment or (piece.cut or ())[:3] != (first.cut or ())[:3] for piece in pieces):
        raise Misfit
    stack_axes = ["layer", *(f"layer{depth + 1}" for depth in range(1, len(first.source.rows)))][
        : len(first.source.rows)
    ]
    names = {(*(row.position for row in piece.source.rows), *(piece.cut or ())[3:]): piece.tensor for piece in pieces}
    target, tables = _template(names, [*stack_axes, PART] if first.cut else stack_axes)

    stored = list(treatment.stored.dimensions)
    for axis, row in reversed(list(zip(stack_axes, first.source.rows, strict=True))):
        stored.insert(row.dim, (axis,))
    keys: Entry = {}
    is_copy = tuple(stored) == treatment.written.dimensions and all(len(dimension) <= 1 for dimension in stored)
    if not is_copy or first.cut or treatment.join or treatment.flip:
        keys["axes"] = str(Axes(Side(tuple(stored)), treatment.written))
    if treatment.sizes:
        keys["sizes"] = dict(treatment.sizes)
    if first.cut:
        keys["parts"] = {first.cut.axis: dict(zip(tables.pop(PART), first.cut.lengths, strict=True))}
    if join := treatment.join:
        keys |= {
            "join": {join.axis: dict(zip(join.names, join.lengths, strict=True))},
            "part": join.names[join.position],
        }
        if absent := [name for position, name in enumerate(join.names) if position not in given_parts]:
            keys["fill"] = dict.fromkeys(absent, fill)
    if treatment.flip:
        keys["flip"] = list(treatment.flip)
    if treatment.reorder:
        keys["reorder"] = dict([treatment.reorder])
    if treatment.offsets:
        keys["adjust"] = [{"add": value} | ({"part": part} if part else {}) for part, value in treatment.offsets]
    return _Rule(first.source.name, target, keys, tables)


def _template(names: Mapping[tuple[int, ...], str], axes: Sequence[str]) -> tuple[str, dict[str, tuple[str, ...]]]:
    """One name with a field for each axis that gives all the names, and the text of each field's positions."""
    origin = (0,) * len(axes)
    reference = _TOKEN.findall(names[origin])
    spans, tables = [], {}
    for at, axis in enumerate(axes):
        count = 1 + max(position[at] for position in names)
        along = [names[(*origin[:at], position, *origin[at + 1 :])] for position in range(count)]
        start, end, tables[axis] = _differences(along)
        spans.append((start, len(reference) - end, axis))

    def spelled(fields: Mapping[str, str], plain: Any) -> str:
        text, done = "", 0
        for start, stop, axis in sorted(spans):
            text += plain("".join(reference[done:start])) + fields[axis]
            done = stop
        return str(text + plain("".join(reference[done:])))

    for position, name in names.items():
        if spelled({axis: tables[axis][at] for axis, at in zip(axes, position, strict=True)}, str) != name:
            raise Misfit
    return spelled({axis: f"{{{axis}}}" for axis in axes}, escape), tables


def _differences(names: Sequence[str]) -> tuple[int, int, tuple[str, ...]]:
    """How many tokens the names share at their start and at their end, and what each has in between."""
    tokens = [_TOKEN.findall(name) for name in names]
    shortest = min(map(len, tokens))
    start = _common_length(tokens, shortest)
    end = _common_length([each[::-1] for each in tokens], shortest - start)
    return start, end, tuple("".join(each[start : len(each) - end]) for each in tokens)


def _common_length(sequences: Sequence[Sequence[str]], most: int) -> int:
    columns = itertools.islice(zip(*sequences, strict=False), most)
    return sum(1 for _ in itertools.takewhile(lambda column: len(set(column)) == 1, columns))


def _varying_number(rules: Sequence[_Rule]) -> int | None:
    """Where the first number that differs stands in the split names of some arrays."""
    columns = zip(*(_NUMBER.split(rule.array) for rule in rules), strict=True)
    return next((at for at, column in enumerate(columns) if len(set(column)) > 1), None)


def _foldable(alike: Sequence[_Rule]) -> Iterator[list[_Rule]]:
    """Groups the rules that differ only in one number of the array's name, and in numbers of the tensor's."""
    column = _varying_number(alike)

    def kind(rule: _Rule) -> object:
        pieces = _NUMBER.split(rule.array)
        if column is None or rule.tables or str(int(pieces[column])) != pieces[column]:
            return rule.array
        return tuple(pieces[:column] + pieces[column + 1 :]), repr(rule.keys)

    for group in grouped_by_name(alike, lambda rule: rule.target, kind):
        is_foldable = 1 < len(group) <= _MOST_FOLDED and not set("{\\") & set(
            "".join(_differences([r.target for r in group])[2])
        )
        yield from [group] if is_foldable else ([rule] for rule in group)


def _entry(group: Sequence[_Rule], alike: Sequence[_Rule], rules: Rules) -> Entry:
    first = group[0]
    if len(group) == 1:
        return _with_named_stacks(first, rules)
    column = _varying_number(group)
    assert column is not None
    pieces = _NUMBER.split(first.array)
    numbers = [int(_NUMBER.split(rule.array)[column]) for rule in group]
    start, end, texts = _differences([rule.target for rule in group])
    tokens = _TOKEN.findall(first.target)

    def source(index: str) -> str:
        return f"{escape(''.join(pieces[:column]))}{{{index}}}{escape(''.join(pieces[column + 1 :]))}"

    pattern = Pattern(source("i"), {})
    takes_no_others = sum(pattern.match(rule.array) is not None for rule in alike) == len(group)
    keeps_numbers = list(texts) == list(map(str, numbers))
    index = "i" if keeps_numbers and takes_no_others else rules.index_for(dict(zip(numbers, texts, strict=True)))
    target = f"{''.join(tokens[:start])}{{{index}}}{''.join(tokens[len(tokens) - end :])}"
    return {"from": source(index), "to": target, **first.keys}


def _with_named_stacks(rule: _Rule, rules: Rules) -> Entry:
    """A stacked axis whose layers are not simply numbered from 0 gets an entry under `numbering`."""
    target, keys = rule.target, dict(rule.keys)
    used: set[str] = set()
    for axis, texts in rule.tables.items():
        if list(texts) != [str(position) for position in range(len(texts))]:
            index = rules.index_for(dict(enumerate(texts)))
            if index in used:
                raise Misfit
            used.add(index)
            target = target.replace(f"{{{axis}}}", f"{{{index}}}")
            keys["axes"] = re.sub(rf"\b{axis}\b", index, keys["axes"])
    return {"from": escape(rule.array), "to": target, **keys}
