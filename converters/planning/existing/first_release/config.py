"""How version 0.1.0 got from a user's values to config.json.

This describes a past release, so it must not follow changes to today's rules in mapping/resolve.
"""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from converters.mapping.language import catalog
from converters.support import bundled

# The sections that matter here of each mapping that 0.1.0 bundled.
_BUNDLED = "first-release.json"
# 0.1.0 wrote these from the tensors, whatever the user gave.
_DTYPE_KEYS = {"dtype", "torch_dtype"}


@dataclass(frozen=True)
class FirstReleaseRules:
    # The values that the mapping may write under each key that the user leaves out.
    supplied: Mapping[str, list[Any]]
    # The keys whose values come from the arrays' shapes.
    size_keys: frozenset[str]
    aliases: Mapping[str, str]
    derived: Mapping[str, str]
    reads_rope: bool
    drops_quantization: bool

    @classmethod
    def of(cls, document: Mapping[str, Any]) -> "FirstReleaseRules":
        """From a merged mapping, such as the copy in a manifest."""
        section = document.get("config", {})
        sections = [section.get(name, {}) for name in ("fixed", "defaults", "preset")]
        for group in document.get("optional", {}).values():
            sections += [group.get("present", {}), group.get("absent", {})]
        supplied = defaultdict(list)
        for values in sections:
            for key, value in values.items():
                is_choice = isinstance(value, dict) and "one_of" in value
                supplied[key].append(value["one_of"][0] if is_choice else value)
        return cls(
            supplied=dict(supplied),
            size_keys=frozenset(key for key in document.get("sizes", {}).values() if isinstance(key, str)),
            aliases=section.get("aliases", {}),
            derived=section.get("derived", {}),
            reads_rope="rope_theta" in [*section.get("required", ()), *section.get("preset", ())],
            drops_quantization=bool(document.get("floats_only")),
        )

    def read(self, from_file: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
        """The user's values, under the keys that config.json got."""
        text_config = from_file.get("text_config")
        if isinstance(text_config, dict) and text_config.get("model_type") in self.supplied.get("model_type", ()):
            token_ids = {key: value for key, value in from_file.items() if key.endswith("_token_id")}
            from_file = token_ids | text_config
        from_file = {key: value for key, value in from_file.items() if self.derived.get(key) not in settings}
        return self._renamed(from_file) | self._renamed(settings)

    def _renamed(self, config: Mapping[str, Any]) -> dict[str, Any]:
        values = dict(config)
        if self.reads_rope:
            _rewrite_rope(values)
        for alias in self.aliases.keys() & values.keys():
            values[self.aliases[alias]] = values.pop(alias)
        return values

    def would_write(self, wanted: Mapping[str, Any], written: Mapping[str, Any]) -> bool:
        """Whether the user's values, as `read` gives them, lead to this config.json. Sizes are taken on trust."""
        for key in (wanted.keys() | written.keys()) - self.overruled_keys():
            if key in self.size_keys and wanted.get(key) is None:
                continue
            possible = [wanted[key]] if key in wanted else self.supplied.get(key, [])
            if key not in written or written[key] not in possible:
                return False
        return True

    def overruled_keys(self) -> set[str]:
        """The keys under which the user's value made no difference."""
        keys = set(_DTYPE_KEYS)
        if "architectures" in self.supplied:
            keys.add("architectures")
        if self.drops_quantization:
            keys.add("quantization_config")
        return keys


def _rewrite_rope(values: dict[str, Any]) -> None:
    """Turns the RoPE settings of transformers 5, and of early versions of 4, into those of late versions of 4."""
    scaling = values.get("rope_scaling")
    if isinstance(scaling, dict) and "type" in scaling:
        values["rope_scaling"] = {"rope_type": scaling["type"], **scaling}
    if not isinstance(values.get("rope_parameters"), dict):
        return
    parameters = dict(values.pop("rope_parameters"))
    sliding, full = parameters.get("sliding_attention"), parameters.get("full_attention")
    if isinstance(sliding, dict) and "rope_theta" in sliding:
        values["rope_local_base_freq"] = sliding["rope_theta"]
    if isinstance(full, dict):
        parameters = dict(full)
    for key in parameters.keys() & {"rope_theta", "partial_rotary_factor"}:
        values[key] = parameters.pop(key)
    parameters.setdefault("rope_type", parameters.get("type", "default"))
    values["rope_scaling"] = None if parameters["rope_type"] == "default" else parameters


@cache
def bundled_rules() -> Mapping[str, FirstReleaseRules]:
    """The rules of the mappings that 0.1.0 bundled, by name."""
    documents = json.loads(bundled.read(_BUNDLED))
    return {name: FirstReleaseRules.of(document) for name, document in documents.items()}


class _Change(NamedTuple):
    key: str
    # The supplied values, as JSON.
    then: str
    now: str


def edited_keys(then: FirstReleaseRules, now: FirstReleaseRules) -> set[str]:
    """The keys for which a user has changed what their own mapping supplies.

    A change that some bundled mapping has had too came with the upgrade, through `extends`.
    """
    changes = _changes(then, now)
    if changes:
        for name, rules in bundled_rules().items():
            changes -= _changes(rules, FirstReleaseRules.of(catalog.load(name).resolved))
    return {change.key for change in changes}


def _changes(then: FirstReleaseRules, now: FirstReleaseRules) -> set[_Change]:
    changes = set()
    for key in then.supplied.keys() | now.supplied.keys():
        old, new = (json.dumps(rules.supplied.get(key), sort_keys=True) for rules in (then, now))
        if old != new:
            changes.add(_Change(key, old, new))
    return changes
