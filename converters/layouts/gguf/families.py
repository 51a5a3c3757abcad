"""configs/conventions/gguf.yaml as typed data. That file explains each field."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, Literal

from converters.support import bundled


@dataclass(frozen=True)
class TensorRule:
    sources: Sequence[str]
    shape: Sequence[str | list[str]]
    fused: str | None = None
    half: int | None = None
    when: str | None = None
    unless: str | None = None
    rotary: bool = False
    router: bool = False


@dataclass(frozen=True)
class MetadataRule:
    key: str
    kind: Literal["integer", "number", "text", "period"]
    # If set, it is written only with these types of RoPE.
    rope_types: Sequence[str] | None = None
    # If true, it is left out where the config has null.
    optional: bool = False


@dataclass(frozen=True)
class Family:
    architecture: str
    rope_types: Sequence[str]
    defaults: Mapping[str, Any]
    only: Mapping[str, Sequence[Any] | None]
    # From a key to a number, or to another key.
    at_most: Mapping[str, int | str]
    metadata: Mapping[str, MetadataRule]
    tensors: Mapping[str, TensorRule]
    aliases: Mapping[str, str] = field(default_factory=dict)
    sizes: Mapping[str, str] = field(default_factory=dict)
    interleaves: bool = False
    rope_divisors: str | None = None
    norm_offset: float = 0.0
    heads_fill_hidden_size: bool = False
    window_switch: str | None = None
    first_sliding_layer: str | None = None
    # A number, or the key that holds it. None if llama.cpp has no sliding window for this architecture.
    period: int | str | None = None
    # With this many layers, llama.cpp scales queries by hidden_size / heads, and otherwise by head_dim.
    layers_scaled_by_width: int | None = None


@dataclass(frozen=True)
class Multimodal:
    text_model: str
    prefixes: Mapping[str, str]
    left_out: Sequence[str]
    only: Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class Conventions:
    # Both by model_type.
    families: Mapping[str, Family]
    multimodal: Mapping[str, Multimodal]
    computed: Sequence[str]


@cache
def conventions() -> Conventions:
    table = bundled.conventions("gguf")
    parts = table["parts"]
    families = {name: _family([parts[part] for part in names]) for name, names in table["families"].items()}
    multimodal = {name: Multimodal(**fields) for name, fields in table["multimodal"].items()}
    return Conventions(families, multimodal, table["computed"])


def has_fused_experts(names: Iterable[str]) -> bool:
    """Whether one tensor holds all the experts of a layer, as transformers 5 can save them."""
    rules = [rule for family in conventions().families.values() for rule in family.tensors.values()]
    patterns = {rule.fused.format(layer="*") for rule in rules if rule.fused}
    return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)


def _family(parts: Sequence[Mapping[str, Any]]) -> Family:
    fields: dict[str, Any] = {}
    for part in parts:
        for name, value in part.items():
            fields[name] = fields.get(name, {}) | value if isinstance(value, dict) else value
    fields["tensors"] = {name: _rule(TensorRule, entry) for name, entry in fields["tensors"].items()}
    fields["metadata"] = {name: _rule(MetadataRule, entry) for name, entry in fields["metadata"].items()}
    return Family(**fields)


def _rule(kind: type, entry: Mapping[str, Any]) -> Any:
    """`from` is a keyword in Python, so it goes in as the first field."""
    return kind(entry["from"], **{name: value for name, value in entry.items() if name != "from"})
