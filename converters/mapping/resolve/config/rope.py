"""RoPE's keys: the two ways in which transformers spells them, and what it can run."""

from collections.abc import Callable, Iterator, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

from converters.errors import MappingError
from converters.mapping.resolve.config.values import is_number, shown

# transformers 5 saves this one key. Both versions read the older ones.
PARAMETERS = "rope_parameters"
BASE, LOCAL_BASE, SCALING = "rope_theta", "rope_local_base_freq", "rope_scaling"
OLDER_KEYS = frozenset({BASE, LOCAL_BASE, SCALING})
TOP_LEVEL_IN_VERSION_4 = (BASE, "partial_rotary_factor")
ALL_OLDER_KEYS = OLDER_KEYS.union(TOP_LEVEL_IN_VERSION_4)
ALL_KEYS = ALL_OLDER_KEYS | {PARAMETERS}
FULL, SLIDING = "full_attention", "sliding_attention"
ORIGINAL_LENGTH = "original_max_position_embeddings"
# Published configs carry these with any type of scaling. They record how a model was made, and do no harm.
_RECORDS = (ORIGINAL_LENGTH, "finetuned")


class _Scaling(NamedTuple):
    needed: tuple[str, ...]
    optional: tuple[str, ...] = ()


_SCALINGS = {
    "default": _Scaling(()),
    "linear": _Scaling(("factor",)),
    "dynamic": _Scaling(("factor",)),
    "llama3": _Scaling(("factor", "low_freq_factor", "high_freq_factor", ORIGINAL_LENGTH)),
    "longrope": _Scaling(("short_factor", "long_factor"), ("factor", "attention_factor", ORIGINAL_LENGTH)),
    "yarn": _Scaling(
        ("factor",),
        ("attention_factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim", "truncate", ORIGINAL_LENGTH),
    ),
}


class SlidingLayers(Enum):
    """How the older keys reach the sliding layers of a model's class."""

    LIKE_THE_OTHERS = auto()
    BY_LOCAL_BASE = auto()
    # They may not reach them at all, so a RoPE that is given for those layers must stay in rope_parameters.
    UNKNOWN = auto()


def layer_types(parameters: Any) -> list[str]:
    """The types of layer that rope_parameters has an entry for. Empty if it is one RoPE for all of them."""
    entries = parameters.items() if isinstance(parameters, dict) else ()
    return [name for name, entry in entries if isinstance(entry, dict)]


def is_unread(entry: str, rope_type: Any) -> bool:
    """Whether a RoPE of this type passes over the entry. False for a type that only some class knows."""
    if not isinstance(rope_type, str) or rope_type not in _SCALINGS:
        return False
    needed, optional = _SCALINGS[rope_type]
    return entry not in ("rope_type", "type", *TOP_LEVEL_IN_VERSION_4, *needed, *optional, *_RECORDS)


def in_older_keys(config: Mapping[str, Any], sliding_layers: SlidingLayers) -> dict[str, Any]:
    """The same config in the keys that transformers 4 reads too. What they cannot say stays in rope_parameters."""
    result = dict(config)
    scaling = result.get(SCALING)
    if scaling == {}:
        result[SCALING] = None
    elif isinstance(scaling, dict):
        if "type" in scaling:
            scaling = {"rope_type": scaling["type"]} | scaling
        result[SCALING] = {key: value for key, value in scaling.items() if key not in TOP_LEVEL_IN_VERSION_4}
        _merge(result, {key: scaling[key] for key in TOP_LEVEL_IN_VERSION_4 if key in scaling}, SCALING)

    parameters = result.get(PARAMETERS)
    if parameters is None:
        result.pop(PARAMETERS, None)
    elif isinstance(parameters, dict) and (older := _translate(parameters, sliding_layers)) is not None:
        del result[PARAMETERS]
        _merge(result, older, PARAMETERS)
    return result


def _translate(parameters: dict[str, Any], sliding_layers: SlidingLayers) -> dict[str, Any] | None:
    """None if the layers differ in a way that the older keys cannot say."""
    per_layer_type = {name: parameters[name] for name in layer_types(parameters)}
    if not per_layer_type:
        return _translate_one(parameters)
    if FULL not in per_layer_type or per_layer_type.keys() - {FULL, SLIDING}:
        return None
    full = _translate_one(per_layer_type[FULL])
    if SLIDING not in per_layer_type:
        return full
    sliding = _translate_one(per_layer_type[SLIDING])
    if sliding_layers is SlidingLayers.UNKNOWN:
        return None
    if sliding_layers is SlidingLayers.LIKE_THE_OTHERS:
        return full if sliding == full else None
    if sliding.pop(SCALING) is not None or sliding.keys() - {BASE}:
        return None
    if BASE in sliding:
        full[LOCAL_BASE] = sliding[BASE]
    return full


def _translate_one(parameters: dict[str, Any]) -> dict[str, Any]:
    scaling = dict(parameters)
    older = {key: scaling.pop(key) for key in TOP_LEVEL_IN_VERSION_4 if key in scaling}
    scaling.setdefault("rope_type", scaling.get("type", "default"))
    is_plain = scaling["rope_type"] == "default" and scaling.keys() <= {"rope_type", "type"}
    older[SCALING] = None if is_plain else scaling
    return older


def _merge(config: dict[str, Any], values: Mapping[str, Any], origin: str) -> None:
    for key, value in values.items():
        if not agrees(config.get(key), value):
            raise MappingError(f"The config's {key} and {origin} disagree. Remove one of them.")
        config[key] = value


def agrees(old: Any, new: Any) -> bool:
    if isinstance(old, dict) and isinstance(new, dict):
        return all(new.get(key) == value for key, value in old.items() if key != "type")
    return old is None or old == new


def scaling_faults(scaling: Mapping[str, Any], head_dim: Any) -> Iterator[str]:
    """Why transformers could not run this rope_scaling, or would pass over a part of it."""
    rope_type = scaling.get("rope_type")
    if not isinstance(rope_type, str) or rope_type not in _SCALINGS:
        yield f"needs a rope_type, which is one of {', '.join(_SCALINGS)}"
        return
    needed, optional = _SCALINGS[rope_type]
    if missing := [key for key in needed if key not in scaling]:
        yield f"of type {rope_type} also needs {', '.join(missing)}"
    for key, value in scaling.items():
        if key in ("rope_type", "type"):
            continue
        if key not in (*needed, *optional, *_RECORDS):
            yield f"of type {rope_type} has no {key}"
            continue
        # transformers takes null for "the default" in every optional entry but the length.
        may_be_null = key not in needed and key != ORIGINAL_LENGTH
        if value is None and may_be_null:
            continue
        requirement = _requirement(key, head_dim)
        if not requirement.is_met_by(value):
            yield f"needs {requirement.description} as its {key}, not {shown(value)}"
    low, high = scaling.get("low_freq_factor"), scaling.get("high_freq_factor")
    if is_number(low) and is_number(high) and scaling["low_freq_factor"] >= scaling["high_freq_factor"]:
        yield "needs a high_freq_factor above its low_freq_factor"


def shortens_the_context(scaling: Mapping[str, Any]) -> bool:
    """Takes a rope_scaling without faults. transformers warns of such a factor, but runs it."""
    factor = scaling.get("factor")
    return factor is not None and factor < 1


class _Requirement(NamedTuple):
    description: str
    is_met_by: Callable[[Any], bool]


def _requirement(key: str, head_dim: Any) -> _Requirement:
    """What an entry of rope_scaling must be."""
    if key in ("truncate", "finetuned"):
        return _Requirement("true or false", lambda value: isinstance(value, bool))
    if key == ORIGINAL_LENGTH:
        return _Requirement("a whole number above 1", _is_length)
    if key in ("mscale", "mscale_all_dim"):
        return _Requirement("a number from 0 on", lambda value: is_number(value) and value >= 0)
    if key in ("short_factor", "long_factor"):
        return _Requirement("head_dim / 2 positive numbers", lambda value: _is_factor_per_pair(value, head_dim))
    return _Requirement("a positive number", _is_positive)


def _is_length(value: Any) -> bool:
    return type(value) is int and is_number(value) and value > 1


def _is_factor_per_pair(value: Any, head_dim: Any) -> bool:
    return isinstance(value, list) and 2 * len(value) == head_dim and all(map(_is_positive, value))


def _is_positive(value: Any) -> bool:
    return is_number(value) and value > 0
