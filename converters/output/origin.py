"""The sections of conversion.json that say where an export came from."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Tool:
    name: str
    version: str


@dataclass(frozen=True)
class SourceRecord:
    step: str
    item: str | None
    # Differs between two saves.
    fingerprint: str
    # With --average, the names of all the steps, in training order. `step` is the last of them.
    averaged_steps: tuple[str, ...] = ()

    def as_dict(self) -> dict[str, Any]:
        """A single step has no list, so that its hashes are those that earlier releases gave it."""
        section: dict[str, Any] = {"step": self.step, "item": self.item, "fingerprint": self.fingerprint}
        if self.averaged_steps:
            section["averaged_steps"] = list(self.averaged_steps)
        return section

    @classmethod
    def parse(cls, section: Mapping[str, Any]) -> "SourceRecord":
        return cls(
            step=_required(section, "step", str),
            item=_optional(section, "item", str),
            fingerprint=_required(section, "fingerprint", str),
            averaged_steps=_texts(section, "averaged_steps"),
        )


@dataclass(frozen=True)
class BaseRecord:
    """Where the base of LoRA factors was, if that can be published. Its fingerprint is part of the source's."""

    hub_id: str | None = None
    # Relative to the source.
    path: str | None = None
    # The fingerprints of the factors that the base had merged in already, and last of the source's.
    factors: tuple[str, ...] = ()

    @classmethod
    def parse(cls, section: Mapping[str, Any]) -> "BaseRecord":
        return cls(_optional(section, "hub_id", str), _optional(section, "path", str), _texts(section, "factors"))


@dataclass(frozen=True)
class MappingRecord:
    name: str
    sha256: str
    # A user's own mapping, merged with all that it extends, so that `verify --source` needs no other file.
    content: Mapping[str, Any] | None

    def as_dict(self) -> dict[str, Any]:
        section: dict[str, Any] = {"name": self.name, "sha256": self.sha256}
        if self.content is not None:
            section["content"] = self.content
        return section


@dataclass(frozen=True)
class TensorParallel:
    size: int
    # None for a model that is not split.
    layout: str | None


@dataclass(frozen=True)
class Origin:
    tool: Tool
    source: SourceRecord
    mapping: MappingRecord
    # By keyword; see Options.recorded.
    options: Mapping[str, Any]
    tensor_parallel: TensorParallel
    # A hash of the outcome: the sections above, and the files that go with the weights.
    recipe: str
    # A hash of what the user gave, which an upgrade leaves as it is. Version 0.1.0 wrote none.
    inputs: str | None
    base: BaseRecord | None = None
    # For an adapter or GGUF, the config of the model, since the folder has no config.json.
    model_config: Mapping[str, Any] | None = None

    @property
    def is_of_first_release(self) -> bool:
        return self.inputs is None

    def as_dict(self) -> dict[str, Any]:
        """The sections, under their keys in conversion.json."""
        sections = {
            "tool": asdict(self.tool),
            "source": self.source.as_dict(),
            "mapping": self.mapping.as_dict(),
            "options": dict(self.options),
            "tensor_parallel": asdict(self.tensor_parallel),
            "recipe": self.recipe,
            "inputs": self.inputs,
        }
        if self.base:
            sections["base"] = asdict(self.base)
        if self.model_config:
            sections["model_config"] = dict(self.model_config)
        return sections

    @classmethod
    def parse(cls, manifest: Mapping[str, Any]) -> "Origin":
        """From the decoded conversion.json. Raises ValueError if an entry is missing or of the wrong type."""
        tool = _required(manifest, "tool", dict)
        source = _required(manifest, "source", dict)
        mapping = _required(manifest, "mapping", dict)
        split = _required(manifest, "tensor_parallel", dict)
        base = _optional(manifest, "base", dict)
        return cls(
            tool=Tool(_required(tool, "name", str), _required(tool, "version", str)),
            source=SourceRecord.parse(source),
            mapping=MappingRecord(
                _required(mapping, "name", str), _required(mapping, "sha256", str), _optional(mapping, "content", dict)
            ),
            options=_required(manifest, "options", dict),
            tensor_parallel=TensorParallel(_required(split, "size", int), _optional(split, "layout", str)),
            recipe=_required(manifest, "recipe", str),
            inputs=_optional(manifest, "inputs", str),
            base=None if base is None else BaseRecord.parse(base),
            model_config=_optional(manifest, "model_config", dict),
        )


def _required(section: Mapping[str, Any], key: str, kind: type[T]) -> T:
    value = section.get(key)
    if not isinstance(value, kind):
        raise ValueError(f"the entry {key!r} is missing or of the wrong type")
    return value


def _optional(section: Mapping[str, Any], key: str, kind: type[T]) -> T | None:
    return None if section.get(key) is None else _required(section, key, kind)


def _texts(section: Mapping[str, Any], key: str) -> tuple[str, ...]:
    values = _optional(section, key, list) or []
    if not all(isinstance(value, str) for value in values):
        raise ValueError(f"the entry {key!r} is of the wrong type")
    return tuple(values)
