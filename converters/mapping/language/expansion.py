"""Refuses a mapping that is small as a file and huge once it is written out, before any of that is built."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence

from converters.errors import MappingError
from converters.mapping.language.definitions import Definitions
from converters.mapping.language.spec import PART
from converters.mapping.language.yaml_file import Node
from converters.support import limits, memory

VARIABLE = re.compile(r"\$\{(\w+)\}")
_FIELD = re.compile(r"\{(\w+)\}")
# Even the shortest name takes about as much room as this many characters do.
_LEAST_COST = 50
_BYTES_PER_CHARACTER = 10


def check_text(documents: Sequence[Node], text: Mapping[str, str]) -> None:
    """Counts what each ${name} stands for."""
    uses = VARIABLE.findall(json.dumps(documents)) if text else []
    if sum(len(text.get(name, "")) for name in uses) > limits.EXPANDED_CHARACTERS:
        raise _too_large(documents[-1].where, "each ${name}")


def check_rules(rules: Iterable[Node], definitions: Definitions) -> None:
    """Counts each rule's names once for every place, word and part."""
    characters = 0
    for rule in rules:
        characters += _characters(rule, definitions)
        if characters > limits.EXPANDED_CHARACTERS:
            raise _too_large(rule.where, "each place, word and part of its rules")
    memory.require(characters * _BYTES_PER_CHARACTER)


def _characters(rule: Node, definitions: Definitions) -> int:
    stack = definitions.stacks.get(rule.get("in", ""))
    source_prefixes = [place["from"] for place in rule.get("places", ())]
    if stack and not source_prefixes:
        source_prefixes = [place.prefix for place in stack.places]
    sources = sum(max(len(prefix + rule["from"]), _LEAST_COST) for prefix in source_prefixes or [""])
    targets = _characters_of_targets((stack.prefix if stack else "") + rule["to"], rule, definitions)

    # A rule whose `from` names the parts of a join becomes one for each, and each of those lists them all.
    joined = len(rule.only_value("join"))
    copies = 1 if "part" in rule else max(joined, 1)
    return copies * (sources + targets + joined * _LEAST_COST)


def _characters_of_targets(target: str, rule: Node, definitions: Definitions) -> int:
    fields = _FIELD.findall(target)
    texts = {field: definitions.in_tensors.get(field) or [""] for field in fields}
    texts[PART] = list(rule.only_value("parts")) or [""]
    longest = {field: max(map(len, choices)) for field, choices in texts.items()}
    length = len(target) + sum(longest[field] for field in fields)
    if length > limits.NAME_LENGTH:
        raise MappingError(f"{rule.where}: `to` gives a name past the limit of {limits.NAME_LENGTH:,} characters.")
    count = min(math.prod(map(len, texts.values())), limits.NAMES_PER_RULE)  # More is the rule's own fault.
    return count * max(length, _LEAST_COST)


def _too_large(where: str, what: str) -> MappingError:
    return MappingError(
        f"{where}: with {what} written out, the mapping is past the limit of {limits.EXPANDED_CHARACTERS:,} "
        "characters. Use fewer or shorter ones."
    )
