"""Writes what a generic mapping would do to one checkpoint as a mapping of its own."""

import json
import re
from collections.abc import Iterator, Sequence

from converters.mapping.language.names import escape
from converters.mapping.language.yaml_file import FORMAT_VERSION
from converters.mapping.resolve.candidates import Match
from converters.mapping.resolve.matching import Matching
from converters.support.text import grouped_by_name, printable

_NUMBER = re.compile(r"([0-9]+)")
_INDICES = "ijklmnop"
_SHAPES_SHOWN = 3
_INTRODUCTION = """\
# A draft from the generic mapping {name}. Check each GUESS, edit, and pass the file as --mapping.
# To unstack layers, put their axis into the name:  to: "blocks.{{layer}}.weight",  axes: layer in out -> out in
version: {version}
rules:"""


def draft(matching: Matching) -> str:
    lines = [_INTRODUCTION.format(name=matching.spec.name, version=FORMAT_VERSION)]
    matches = [choice[0] for choice in matching.choices]
    for alike in grouped_by_name(matches, lambda match: match.weight.name, lambda _: None):
        if _can_share_a_rule(alike):
            lines += _rule(alike)
        else:
            lines += [line for match in alike for line in _rule([match])]
    return "\n".join(lines) + "\n"


def _can_share_a_rule(alike: Sequence[Match]) -> bool:
    """Arrays whose names differ only in numbers can, if they are treated alike and their tensors keep the numbers."""
    if len({match.rule for match in alike}) > 1 or len(_NUMBER.findall(alike[0].weight.name)) > len(_INDICES):
        return False
    return all(_NUMBER.findall(match.weight.name) == _NUMBER.findall(_target(match)) for match in alike)


def _target(match: Match) -> str:
    return match.rule.target.fill(match.captures.fields, match.captures.wildcards)


def _rule(matches: Sequence[Match]) -> Iterator[str]:
    rule = matches[0].rule
    shapes = list(dict.fromkeys(str(list(match.weight.array.shape)) for match in matches))
    yield f"  - from: {_folded([match.weight.name for match in matches])}  # {' or '.join(shapes[:_SHAPES_SHOWN])}"
    yield f"    to: {_folded([_target(match) for match in matches])}"
    if rule.axes:
        guess = f"  # GUESS: {rule.assumption}" if rule.assumption else ""
        yield f"    axes: {rule.axes}{guess}"


def _folded(names: Sequence[str]) -> str:
    """One quoted name for all, with an index in the place of each number that varies."""
    indices, text = iter(_INDICES), ""
    for column in zip(*(_NUMBER.split(name) for name in names), strict=True):
        varies = len(set(column)) > 1
        text += f"{{{next(indices)}}}" if varies else escape(column[0])
    return json.dumps(text, ensure_ascii=printable(text) != text)
