"""Objects inside a config, such as text_config. Those that a mapping lists as `nested` are opened into dotted keys.

Every check can then treat `vision_config.hidden_size` as it treats `hidden_size`. They are closed again for writing.
"""

from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from typing import Any

TEXT_CONFIG, QUANTIZATION = "text_config", "quantization_config"


def text_config(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """The text model's part of a multimodal config. Empty for any other."""
    inner = config.get(TEXT_CONFIG)
    return inner if isinstance(inner, dict) else {}


def quantization(config: Mapping[str, Any]) -> Any:
    """What a config says of quantization. A multimodal model may say it of its text model alone."""
    return config.get(QUANTIZATION) or text_config(config).get(QUANTIZATION)


def opened(values: Mapping[str, Any], nested: Collection[str]) -> dict[str, Any]:
    """The values with a dotted key for each entry of the nested objects. An object that is null has no entries."""
    result: dict[str, Any] = {}
    for key, value in values.items():
        if key in nested and isinstance(value, dict):
            result |= opened({f"{key}.{name}": entry for name, entry in value.items()}, nested)
        elif key not in nested or value is not None:
            result[key] = value
    return result


def closed(values: Mapping[str, Any], nested: Collection[str]) -> dict[str, Any]:
    """The reverse of `opened`."""
    result: dict[str, Any] = {}
    for key, value in values.items():
        holder = result
        for name in holders(key, nested):
            holder = holder.setdefault(name.rpartition(".")[2], {})
        holder[key.removeprefix(prefix(key, nested))] = value
    return result


def holders(key: str, nested: Collection[str]) -> list[str]:
    """The nested objects that a key lies in, from the outermost on."""
    return sorted((name for name in nested if key.startswith(f"{name}.")), key=len)


def prefix(key: str, nested: Collection[str]) -> str:
    """What the key and its neighbours start with: "text_config.", or nothing at the top level."""
    names = holders(key, nested)
    return f"{names[-1]}." if names else ""


def under(start: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """The values whose keys have this start, without it."""
    return {key.removeprefix(start): value for key, value in values.items() if key.startswith(start)}


def section(config: Mapping[str, Any], start: str) -> Mapping[str, Any]:
    """The object that a prefix such as "text_config." leads to. Empty if there is none."""
    for name in start.split(".")[:-1]:
        inner = config.get(name)
        config = inner if isinstance(inner, dict) else {}
    return config


def sections_with(config: Mapping[str, Any], names: Collection[str]) -> list[str]:
    """The prefix of each model's section in a config, such as "text_config.", that has one of these keys."""
    found = []
    for key, inner in config.items():
        if isinstance(inner, dict) and (key.endswith("_config") or "model_type" in inner):
            own = [""] if inner.keys() & set(names) else []
            found += [f"{key}.{deeper}" for deeper in own + sections_with(inner, names)]
    return found


def with_entries_set(overrides: Mapping[str, Any], bases: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Turns `--set rope_scaling.factor=4` into a value for all of rope_scaling, whose other entries stay.

    They come from --set, or else from the first of the bases that has the key. A key that leads into no object stays.
    """
    result = deepcopy(dict(overrides))
    for key, value in overrides.items():
        for base in (result, *bases):
            outer = next((name for name in base if key.startswith(f"{name}.")), None)
            if outer is None:
                continue
            edited = deepcopy(base[outer])
            if _set_entry(edited, key.removeprefix(f"{outer}."), value):
                result[outer] = edited
                del result[key]
            break
    return result


def _set_entry(holder: Any, path: str, value: Any) -> bool:
    """Returns whether the path leads into an object."""
    *steps, last = path.split(".")
    for step in steps:
        holder = holder.get(step) if isinstance(holder, dict) else None
    if isinstance(holder, dict):
        holder[last] = value
    return isinstance(holder, dict)
