"""How the rules and the arithmetic of several files combine.

A family's arithmetic belongs to the family's tensors. It stays with them if an extension gives them by other rules,
and does not spread to the tensors that an extension adds.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from converters.errors import MappingError
from converters.mapping.language import expansion, rules
from converters.mapping.language.definitions import Definitions
from converters.mapping.language.files import MappingFile
from converters.mapping.language.names import Template
from converters.mapping.language.yaml_file import Node, as_list
from converters.support.globs import Globs

# What a glob can have in the place of an index.
_NUMBER_IN_GLOB = re.compile(r"[0-9?]+|\[[^\]]*\]")


@dataclass(frozen=True)
class Contribution:
    """One file's `rules` and top-level `adjust`."""

    file: MappingFile
    rules: list[Node]
    adjustments: list[Node]


class Inheritance:
    def __init__(self, merged: Node, contributions: Sequence[Contribution]) -> None:
        """`merged` has the other sections of all the files. The oldest ancestor's contribution comes first."""
        self._contributions = contributions
        self._is_generic = merged.get("generic", False)
        self._definitions = Definitions.of(merged)
        if not all(each.file.is_bundled for each in contributions):
            expansion.check_rules((rule for each in contributions for rule in each.rules), self._definitions)

    def rules(self) -> list[Node]:
        """A file's rules come before those that it inherits, and replace the ones for the same arrays."""
        merged: list[Node] = []
        groups: dict[tuple[str | None, str], str] = {}
        for contribution in self._contributions:
            own = contribution.rules
            if any("adjust" in rule for rule in merged):
                own = [self._with_inherited_adjustments(rule, merged) for rule in own]
            # A generic mapping has several rules for one name, of which the first that fits wins.
            restated = set() if self._is_generic else set(map(_array_key, own))
            merged = own + [rule for rule in merged if _array_key(rule) not in restated]
            groups |= {_tensor_key(rule): rule["optional"] for rule in reversed(own) if "optional" in rule}
        # What a group implies, such as an untied head, must not depend on which rule gives its tensor.
        for rule in merged:
            if _tensor_key(rule) in groups:
                rule.setdefault("optional", groups[_tensor_key(rule)])
        return merged

    def _with_inherited_adjustments(self, rule: Node, inherited: Sequence[Node]) -> Node:
        """A rule that has no `adjust` takes that of the inherited rule for the same array, or the same tensors."""
        if "adjust" in rule:
            return rule
        if replaced := [other for other in inherited if _array_key(other) == _array_key(rule)]:
            entries = _common_adjustments(rule, replaced)
        else:
            entries = self._adjustments_by_tensor(rule, inherited)
        return rule.updated(adjust=entries) if entries else rule

    def _adjustments_by_tensor(self, rule: Node, inherited: Sequence[Node]) -> list[Node]:
        targets = self._targets([rule])
        givers: dict[str, list[Node]] = {}
        for other in inherited:
            for tensor in self._targets([other]):
                if not tensor.wildcards and any(map(tensor.overlaps, targets)):
                    givers.setdefault(tensor.text, []).append(other)
        entries = []
        for name, alternatives in givers.items():
            for entry in _common_adjustments(rule, alternatives):
                if "only" not in entry or name in entry["only"]:
                    entries.append(entry.updated(only=[name]))
        return entries

    def adjustments(self) -> list[Node]:
        """The top-level entries of all the files, each with `only` if it would otherwise reach too far."""
        return [
            self._confined(entry, self._family_of(contribution.file))
            for contribution in self._contributions
            for entry in contribution.adjustments
        ]

    def _family_of(self, file: MappingFile) -> MappingFile:
        """A part is there to be completed, so its arithmetic belongs to the first whole mapping that extends it."""
        if not file.is_part:
            return file
        files = [contribution.file for contribution in self._contributions]
        heirs = [other for other in files if other.extends(file) and not other.is_part]
        return heirs[0] if heirs else files[-1]

    def _confined(self, entry: Node, family: MappingFile) -> Node:
        """Gemma's `*norm.weight` gets `only` with Gemma's own norms, if an extension adds `probe.norm.weight`."""
        family_rules = [rule for each in self._contributions if not each.file.extends(family) for rule in each.rules]
        extension_rules = [rule for each in self._contributions if each.file.extends(family) for rule in each.rules]
        if not extension_rules or "only" in entry:
            return entry
        family_arrays = set(map(_array_key, family_rules))
        renaming_rules = [rule for rule in extension_rules if _array_key(rule) in family_arrays]
        family_tensors = self._targets(family_rules + renaming_rules)
        extension_tensors = self._targets(extension_rules)

        meant: set[str] = set()
        matched_in_extensions: set[str] = set()
        for glob in as_list(entry["to"]):
            in_family = _possible_matches(glob, family_tensors)
            in_extensions = _possible_matches(glob, extension_tensors)
            # A glob that fits none of the family's tensors was written for those of its extensions.
            meant |= in_family if in_family else in_extensions
            matched_in_extensions |= in_extensions
        if matched_in_extensions <= meant:
            return entry
        return entry.updated(only=sorted(meant))

    def _targets(self, nodes: Iterable[Node]) -> list[Template]:
        """The tensors that some rules give. A faulty rule gives none here, and is reported when it is compiled."""
        targets: list[Template] = []
        for rule in nodes:
            try:
                targets += map(Template, rules.target_names(rule, self._definitions))
            except ValueError:
                continue
        return targets


def _array_key(rule: Node) -> tuple[str | None, str]:
    return rule.get("in"), rule["from"]


def _tensor_key(rule: Node) -> tuple[str | None, str]:
    return rule.get("in"), rule["to"]


def _common_adjustments(heir: Node, alternatives: Sequence[Node]) -> list[Node]:
    first, *others = [as_list(rule.get("adjust", [])) for rule in alternatives]
    if any(other != first for other in others):
        places = " and ".join(rule.where for rule in alternatives)
        raise MappingError(
            f"{heir.where}: this rule stands in for {places}, which differ in `adjust`. "
            "Give it an `adjust` of its own, or `adjust: []` for none."
        )
    return first


def _possible_matches(glob: str, tensors: Sequence[Template]) -> set[str]:
    """The tensors that a glob could match, for some numbers in their names."""
    loose = Globs([_NUMBER_IN_GLOB.sub("*", glob)])
    return {tensor.text for tensor in tensors if tensor.wildcards or loose.match(tensor.example)}
