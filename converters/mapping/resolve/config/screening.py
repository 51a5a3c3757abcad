"""Sorts out the keys that would have no effect: a setting is obeyed or refused, never ignored.

Messages here name keys and never values, since a trainer's settings hold access tokens and bucket names.
"""

import difflib
import re
from collections.abc import Mapping

from converters.mapping.language.config_rules import ConfigRules, Key
from converters.mapping.language.spec import Spec
from converters.mapping.resolve.config import rope
from converters.mapping.resolve.config.settings import Purpose
from converters.mapping.resolve.config.values import FILE, SET, Config, is_among
from converters.mapping.resolve.matching import Matching
from converters.support.text import some

_SECRET = re.compile(r"(^|_)((access|auth|api|hf|hub)_(token|key)|secret|password|credentials?)($|_key$)", re.I)


def screen(config: Config, matching: Matching, purpose: Purpose) -> None:
    """Refuses a --set that nothing reads, and leaves such a key of the file out."""
    spec, rules = matching.spec, matching.spec.config
    listed = rules.keys if rules.lists_its_keys else {}
    read = _keys_of_the_mapping(matching) | {key for key, entry in listed.items() if entry.kind != "unread"}
    _refuse_settings_without_effect(config, listed)
    _refuse_shards_without_a_fused_array(config, matching)

    left_out = []
    for key in config.keys_from(FILE, SET):
        if key in read:
            continue
        if key in rules.trainer_keys:
            _refuse_trainer_key(config, key, rules, read)
        if key in listed:
            continue
        if listed or key in rules.trainer_keys or _SECRET.search(key):
            _refuse_unless_harmless(config, key, spec, read)
            config.remove(key)
            left_out.append(key)
        else:
            _point_out_a_misspelling(config, key, read)

    # Keys with an underscore in front are transformers' own bookkeeping.
    named = sorted(key for key in left_out if not key.startswith("_"))
    if named and purpose is Purpose.EXPORT:
        config.notices.append(f"Left out of config.json, as the model does not read them: {some(named, 12)}.")


def _keys_of_the_mapping(matching: Matching) -> set[str]:
    """The keys that the mapping itself writes or reads."""
    spec, rules = matching.spec, matching.spec.config
    keys = {*rules.fixed, *rules.defaults, *rules.preset, *rules.required, *rules.only, *rules.aliases.values()}
    keys.update(size.config_key for size in spec.sizes.values() if size.config_key)
    for group in spec.groups.values():
        keys.update(group.present, group.absent)
    for adjustment in matching.adjustments:
        keys.update(adjustment.when)
        for _, operand in adjustment.steps:
            keys.update(name for name in operand.names if name not in spec.sizes)
    for tie in spec.ties:
        keys.update(tie.when)
    for layout in spec.layouts.values():
        for join in layout.joins:
            keys.update(join.when)
    return keys


def _refuse_settings_without_effect(config: Config, listed: Mapping[str, Key]) -> None:
    """Refuses a --set of a listed key that this model would pass over, unless it says what holds anyway."""
    for key in config.keys_from(SET):
        if key not in listed:
            continue
        entry, value = listed[key], config.values[key]
        if entry.needs and value and config.values.get(entry.needs) is not True:
            config.refuse(key, f"--set {key} would have no effect, since {entry.needs} is not true. Remove it")
        elif entry.kind == "unread" and entry.use is None:
            config.refuse(key, f"--set {key} would have no effect, since the model does not read it. Remove it")
        elif entry.kind == "unread" and entry.use and value != config.values.get(entry.use):
            config.refuse(key, f"--set {key} would have no effect, since the model reads {entry.use} instead")


def _refuse_shards_without_a_fused_array(config: Config, matching: Matching) -> None:
    spec = matching.spec
    offered = {rule.shards for rule in spec.rules if rule.shards}
    used = {match.rule.shards for choice in matching.choices for match in choice}
    for key in sorted(spec.label(axis) for axis in offered - used if axis):
        if config.origins.get(key) == SET and config.values[key] not in (1, None):
            config.refuse(key, f"--set {key} would have no effect, since no array here is fused per device. Remove it")


def _refuse_trainer_key(config: Config, key: str, rules: ConfigRules, read: set[str]) -> None:
    """Refuses a trainer's key, unless the model is the same without it."""
    entry, value = rules.trainer_keys[key], config.values[key]
    if is_among(value, entry.neutral):
        return
    replacement = entry.use if entry.use in read or not rules.lists_its_keys else None
    if replacement and config.origins[key] == FILE:
        is_overridden = config.origins.get(replacement) == SET
        if is_overridden or config.values.get(replacement) == value:
            return
    if entry.hint:
        fix = entry.hint
    elif replacement:
        fix = f"Remove it, and give {replacement} instead"
    else:
        fix = "The model class has nothing like it, so a run that changed it cannot be exported"
    config.refuse(key, f"{key} is the trainer's own setting, which changes the model but not in transformers. {fix}")


def _refuse_unless_harmless(config: Config, key: str, spec: Spec, read: set[str]) -> None:
    """A key that nothing reads may stand in the file, but a --set of it was meant to do something."""
    if key == rope.PARAMETERS:
        config.refuse(key, f"{key} has a form that this model does not read. Give rope_theta and rope_scaling instead")
    if config.origins[key] == FILE:
        return
    unread = f"--set {key} would have no effect, since neither the model nor the mapping {spec.name} reads it"
    if _SECRET.search(key):
        config.refuse(key, f"--set {key} looks like a secret, and config.json gets published. Remove it")
    elif nearest := difflib.get_close_matches(key, sorted(read), n=1):
        config.refuse(key, f"{unread}. Did you mean {nearest[0]}?")
    else:
        config.refuse(key, f"{unread}. To write it anyway, extend the mapping and list it under config.keys")


def _point_out_a_misspelling(config: Config, key: str, known: set[str]) -> None:
    """Without a list of the class's keys, an unknown key may well be right."""
    if config.origins[key] == SET and (nearest := difflib.get_close_matches(key, sorted(known), n=1, cutoff=0.85)):
        config.notices.append(f"--set {key} is written as given. Did you mean {nearest[0]}?")
