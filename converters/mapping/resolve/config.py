"""Completes the user's config from the mapping, and says what is missing or contradictory."""

import difflib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from converters.errors import MappingError
from converters.mapping.language.config_rules import Fixed
from converters.mapping.language.spec import Adjustment, Spec
from converters.mapping.resolve.matching import Matching

_KINDS = {"number": "a positive number", "integer": "a positive whole number", "boolean": "true or false"}


@dataclass
class Config:
    values: dict[str, Any]
    assumed: dict[str, Any] = field(default_factory=dict)
    adjustments: list[Adjustment] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def given(spec: Spec, from_file: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """What the user says, under the keys that the mapping uses."""
    inner = from_file.get("text_config")
    # A multimodal config keeps the language model's values one level down.
    model_type = spec.config.fixed.get("model_type")
    if isinstance(inner, dict) and model_type and inner.get("model_type") in model_type.choices:
        from_file = {key: value for key, value in from_file.items() if key.endswith("_token_id")} | inner
    stale = {key for key, origin in spec.config.derived.items() if origin in overrides}
    from_file = {key: value for key, value in from_file.items() if key not in stale}
    return _canonical(spec, from_file) | _canonical(spec, overrides)


def _canonical(spec: Spec, config: Mapping[str, Any]) -> dict[str, Any]:
    """Rewrites what only transformers 5 reads, and the mapping's aliases."""
    values = dict(config)
    if "rope_theta" in {*spec.config.required, *spec.config.preset}:
        if isinstance(scaling := values.get("rope_scaling"), dict) and "type" in scaling:
            values["rope_scaling"] = {"rope_type": scaling["type"]} | scaling
        if isinstance(values.get("rope_parameters"), dict):
            for key, value in _as_in_version_4(values.pop("rope_parameters")).items():
                if not _agrees(values.get(key), value):
                    raise MappingError(f"The config's {key} and rope_parameters disagree. Remove one of them.")
                values[key] = value
    for alias, key in spec.config.aliases.items():
        if alias in values:
            values[key] = values.pop(alias)
    return values


def _as_in_version_4(rope: dict[str, Any]) -> dict[str, Any]:
    local = rope.get("sliding_attention")
    values = {"rope_local_base_freq": local["rope_theta"]} if isinstance(local, dict) and "rope_theta" in local else {}
    rope = dict(rope["full_attention"] if isinstance(rope.get("full_attention"), dict) else rope)
    values |= {key: rope.pop(key) for key in ("rope_theta", "partial_rotary_factor") if key in rope}
    kind = rope.get("rope_type", rope.get("type", "default"))
    return values | {"rope_scaling": None if kind == "default" else rope | {"rope_type": kind}}


def _agrees(old: Any, new: Any) -> bool:
    if isinstance(old, dict) and isinstance(new, dict):
        return all(new.get(key) == value for key, value in old.items() if key != "type")
    return old is None or old == new


def complete(matching: Matching, user: Mapping[str, Any], sizes: Mapping[str, int], is_named: bool) -> Config:
    spec = matching.spec
    config = Config({**user, **sizes})
    fixed, unknowable = _fixed(matching)
    for key, value in fixed.items():
        _fix(config, key, value)
    for key in unknowable - config.values.keys():
        config.problems.append(f"{key} is missing: --ignore has removed the arrays that show it")

    _fill_in(config, spec, is_named)
    for key, kind in spec.config.required.items():
        _check(config, key, kind)
    config.adjustments = [adjustment for adjustment in matching.adjustments if _holds(config, adjustment.when)]
    _run_checks(spec, config)
    if spec.floats_only and config.values.pop("quantization_config", None):
        config.notices.append("The config's quantization_config is left out: these weights are not quantized.")
    return config


def _fill_in(config: Config, spec: Spec, is_named: bool) -> None:
    preset = spec.config.preset
    for key, value in {**spec.config.defaults, **preset}.items():
        if key not in config.values:
            config.values[key] = config.assumed[key] = value
            if key in preset and not is_named:
                config.problems.append(f"{key} is missing; --mapping {spec.name} would take {json.dumps(value)}")
        elif type(value) is float and config.values[key] is not None:
            _check(config, key, "number")
        elif type(value) in (int, bool, dict) and isinstance(config.values[key], str):
            config.problems.append(f"{key} must be like {json.dumps(value)}, not {json.dumps(config.values[key])}")
    if config.assumed:
        listed = ", ".join(f"{key}={json.dumps(value)}" for key, value in config.assumed.items())
        config.notices.append(f"Taken from the mapping, as no config gives them: {listed}. --set changes them.")


def _fixed(matching: Matching) -> tuple[dict[str, Fixed], set[str]]:
    spec = matching.spec
    fixed, unknowable = dict(spec.config.fixed), set[str]()
    for group, settings in spec.groups.items():
        if group in matching.ignored_groups:
            unknowable |= set(settings.absent)
        else:
            fixed |= settings.present if group in matching.groups else settings.absent
    return fixed, unknowable


def _fix(config: Config, key: str, value: Fixed) -> None:
    choices = value.choices
    # The class follows from the tensors; a borrowed config may name a sibling with another head.
    if key not in config.values or key == "architectures":
        config.values[key] = choices[0]
        config.assumed |= {key: choices[0]} if choices[1:] else {}
    elif config.values[key] not in choices:
        found, wanted = json.dumps(config.values[key]), " or ".join(map(json.dumps, choices))
        config.problems.append(
            f"{key} is {found} in the config, but these arrays and this mapping need {wanted}. "
            "If the mapping is the right one, --set overrides the config"
        )


def _check(config: Config, key: str, kind: str) -> None:
    value: Any = config.values.get(key)
    is_number = type(value) in (int, float) and abs(value) < 2**53
    if value is None:
        config.problems.append(f"{key} is missing: shapes cannot show it")
    elif kind == "number" and is_number and value > 0:
        config.values[key] = float(value)
    elif kind == "integer" and is_number and value > 0 and not value % 1:
        config.values[key] = int(value)
    elif kind in _KINDS and not (kind == "boolean" and isinstance(value, bool)):
        config.problems.append(f"{key} must be {_KINDS[kind]}, not {json.dumps(value)}")


def _holds(config: Config, keys: tuple[str, ...]) -> bool:
    """Whether all the keys are true. A key is needed only if those before it are."""
    for key in keys:
        _check(config, key, "boolean")
        if config.values.get(key) is not True:
            return False
    return True


def _run_checks(spec: Spec, config: Config) -> None:
    for check in spec.config.checks:
        value: Any = config.values
        for key in check.path:
            value = {str(at): item for at, item in enumerate(value)} if isinstance(value, list) else value
            value = value.get(key) if isinstance(value, dict) else None
        if value == check.value:
            (config.problems if check.is_error else config.notices).append(check.message)


def misspelt(overrides: Mapping[str, Any], from_file: Mapping[str, Any], spec: Spec) -> list[str]:
    known = {*from_file, *filter(None, map(spec.config_key, spec.sizes))}
    known |= {
        *spec.config.fixed,
        *spec.config.defaults,
        *spec.config.preset,
        *spec.config.required,
        *spec.config.aliases,
    }
    return [
        f"--set {key} is written as given. Did you mean {close[0]}?"
        for key in overrides.keys() - known
        if (close := difflib.get_close_matches(key, known, n=1, cutoff=0.85))
    ]
