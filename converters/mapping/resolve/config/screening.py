"""Sorts out the keys that would have no effect: a setting is obeyed or refused, never ignored.

Messages here name keys and never values, since a trainer's settings hold access tokens and bucket names.
"""

import difflib
from collections.abc import Mapping

from converters.mapping.language.config_rules import Key, TrainerKey, key_and_holders
from converters.mapping.resolve.config import nesting, privacy, rope
from converters.mapping.resolve.config.model_class import ModelClass
from converters.mapping.resolve.config.values import FILE, SET, Config, is_among
from converters.mapping.resolve.matching import Matching
from converters.support.text import some

# A label may be called "password", or look like a path.
_LABEL_KEYS = ("id2label", "label2id")


def screen(config: Config, matching: Matching, model_class: ModelClass) -> list[str]:
    """Refuses a --set that nothing reads, and leaves such a key of the file out. Gives the names left out."""
    spec = matching.spec
    keys_of_the_mapping = _keys_of_the_mapping(matching)
    read = keys_of_the_mapping | {key for key, entry in model_class.keys.items() if entry.kind != "unread"}
    trainer_keys = {} if model_class.is_custom_code else spec.config.trainer_keys
    _check_listed_settings(config, model_class.keys)
    _check_shard_counts(config, matching)

    left_out = []
    for key in config.keys_from(FILE, SET):
        if key in read:
            continue
        if key in trainer_keys:
            _check_trainer_key(config, key, trainer_keys[key], read, model_class)
        is_listed = key in model_class.keys
        is_unwanted = not is_listed and (model_class.is_complete or key in trainer_keys)
        if is_unwanted or _is_private(config, key):
            _leave_out(config, key, matching, read)
            left_out.append(key)
        elif not is_listed:
            _point_out_a_misspelling(config, key, read)

    for key in config.keys_from(FILE, SET):
        if key not in _LABEL_KEYS:
            left_out += _screen_nested(config, key, is_read=key in keys_of_the_mapping)
    return left_out


def report(config: Config, left_out: list[str]) -> None:
    # Keys with an underscore in front are transformers' own bookkeeping.
    named = sorted({key for key in left_out if not key.startswith("_")})
    if named:
        config.notices.append(f"Left out of config.json, as the model does not read them: {some(named, 12)}.")


def _is_private(config: Config, key: str) -> bool:
    """A path that --set gives is meant to be written."""
    value = config.values[key]
    return privacy.is_secret(key, value) or (config.origins[key] == FILE and privacy.is_place(value))


def _screen_nested(config: Config, key: str, is_read: bool) -> list[str]:
    is_from_file = config.origins[key] == FILE
    removed = privacy.remove_nested(config.values[key], key, places_too=is_from_file and not is_read)
    if removed and not is_from_file:
        config.refuse(key, secret_setting(removed[0]))
    return removed


def secret_setting(name: str) -> str:
    return f"--set {name} looks like a secret, and config.json gets published. Remove it"


def _keys_of_the_mapping(matching: Matching) -> set[str]:
    """The keys that the mapping itself writes or reads."""
    spec, rules = matching.spec, matching.spec.config
    keys = {*rules.fixed, *rules.defaults, *rules.preset, *rules.required, *rules.aliases.values()}
    keys.update(rules.derived, rules.derived.values())
    for check in rules.checks:
        keys.update(key_and_holders(check.key))
        for name in check.condition.names if check.condition else ():
            keys.update(key_and_holders(name))
    for key, computed in rules.computed.items():
        keys.add(key)
        for name in set(computed.names) - spec.sizes.keys():
            keys.update(key_and_holders(name))
    if rules.same_rope:
        keys.add(rope.PARAMETERS)
    for key, expected in [*rules.only.items(), *rules.usual.items()]:
        keys.add(key)
        for expression in expected.computed:
            keys.update(expression.names)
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


def _check_listed_settings(config: Config, listed: Mapping[str, Key]) -> None:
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


def _check_shard_counts(config: Config, matching: Matching) -> None:
    """Refuses a --set of the number of devices that fused an array, if there is no such array."""
    spec = matching.spec
    offered = {rule.shards for rule in spec.rules if rule.shards}
    used = {match.rule.shards for choice in matching.choices for match in choice}
    for key in sorted(spec.label(axis) for axis in offered - used if axis):
        if config.origins.get(key) == SET and config.values[key] not in (1, None):
            config.refuse(key, f"--set {key} would have no effect, since no array here is fused per device. Remove it")


def _check_trainer_key(config: Config, key: str, entry: TrainerKey, read: set[str], model_class: ModelClass) -> None:
    """Refuses a trainer's key, unless the model is the same without it."""
    value = config.values[key]
    if is_among(value, entry.neutral):
        return
    replacement = entry.use if entry.use in read or not model_class.is_complete else None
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


def _leave_out(config: Config, key: str, matching: Matching, read: set[str]) -> None:
    """A key that nothing reads may stand in the file, but a --set of it was meant to do something."""
    if key.rpartition(".")[2] == rope.PARAMETERS:
        config.refuse(key, f"{key} has a form that this model does not read. Give rope_theta and rope_scaling instead")
    elif config.origins[key] == SET and _is_private(config, key):
        config.refuse(key, secret_setting(key))
    elif config.origins[key] == SET and (nested := _in_sections(key, matching, read)):
        config.refuse(key, f"--set {key} would have no effect at the config's top level. Give {' or '.join(nested)}")
    elif config.origins[key] == SET:
        name = matching.spec.name
        unread = f"--set {key} would have no effect, since neither the model nor the mapping {name} reads it"
        if nearest := difflib.get_close_matches(key, sorted(read), n=1):
            config.refuse(key, f"{unread}. Did you mean {nearest[0]}?")
        else:
            config.refuse(key, f"{unread}. To write it anyway, extend the mapping and list it under config.keys")
    config.remove(key)


def _in_sections(key: str, matching: Matching, read: set[str]) -> list[str]:
    """The key's full name in each nested object or component that reads it, such as text_config.sliding_window."""
    names = [f"{name}.{key}" for name in matching.spec.config.nested if f"{name}.{key}" in read]
    for component, inner in matching.components:
        is_read = key in _keys_of_the_mapping(inner) or key in inner.spec.config.keys
        if component.config_key and is_read:
            names.append(f"{component.config_key}.{key}")
    return names


def _point_out_a_misspelling(config: Config, key: str, known: set[str]) -> None:
    """Without a list of the class's keys, an unknown key may well be right."""
    if config.origins[key] != SET:
        return
    nested = [prefix + key for prefix in nesting.sections_with(config.values, [key])]
    if nearest := nested or difflib.get_close_matches(key, sorted(known), n=1, cutoff=0.85):
        config.notices.append(f"--set {key} is written as given. Did you mean {nearest[0]}?")
