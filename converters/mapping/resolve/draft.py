"""Writes what a generic mapping would do to one checkpoint as a mapping of its own."""

import json
import re
from collections.abc import Iterator, Sequence

from converters.mapping.language.document import FORMAT_VERSION
from converters.mapping.language.names import escape
from converters.mapping.resolve.matching import Match, Matching
from converters.support.text import fold, printable

_NUMBER = re.compile(r"([0-9]+)")
_INDICES = "ijklmnop"
_INTRODUCTION = """\
# A draft from the generic mapping {name}. Check each GUESS, edit, and pass the file as --mapping.
# To unstack layers, put their axis into the name:  to: "blocks.{{layer}}.weight",  axes: layer in out -> out in
version: {version}
rules:"""


def draft(matching: Matching) -> str:
    lines = [_INTRODUCTION.format(name=matching.spec.name, version=FORMAT_VERSION)]
    for _, alike in fold((choice[0] for choice in matching.choices), lambda match: match.leaf.name, lambda _: None):
        # One rule for all must fit each, and the result must have the same numbers in its name.
        foldable = len({match.rule for match in alike}) == 1 and all(
            _NUMBER.findall(match.leaf.name) == _NUMBER.findall(_target(match)) for match in alike
        )
        foldable = foldable and len(_NUMBER.findall(alike[0].leaf.name)) <= len(_INDICES)
        for group in [alike] if foldable else [[match] for match in alike]:
            lines += _rule(group)
    return "\n".join(lines) + "\n"


def _target(match: Match) -> str:
    return match.rule.target.fill(match.fields, match.wildcards)


def _rule(group: Sequence[Match]) -> Iterator[str]:
    rule = group[0].rule
    shapes = dict.fromkeys(str(list(match.leaf.array.shape)) for match in group)
    yield f"  - from: {_folded([match.leaf.name for match in group])}  # {' or '.join(list(shapes)[:3])}"
    yield f"    to: {_folded([_target(match) for match in group])}"
    if rule.axes:
        sides = (" ".join(dim[0] if len(dim) == 1 else f"({' '.join(dim)})" for dim in side) for side in rule.axes)
        yield f"    axes: {' -> '.join(sides)}" + (f"  # GUESS: {rule.assumption}" if rule.assumption else "")


def _folded(names: Sequence[str]) -> str:
    indices = iter(_INDICES)
    columns = zip(*(_NUMBER.split(name) for name in names), strict=True)
    text = "".join(escape(column[0]) if len(set(column)) == 1 else f"{{{next(indices)}}}" for column in columns)
    return json.dumps(text, ensure_ascii=printable(text) != text)
