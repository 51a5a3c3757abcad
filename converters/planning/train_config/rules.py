"""Reads configs/train_config/: MaxText's defaults and presets, and how each family's settings become a config."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

from converters.mapping.language import expressions, yaml_file
from converters.mapping.language.expressions import Expression
from converters.mapping.language.yaml_file import Node

_COMMON = "common.yaml"


class Entry(NamedTuple):
    """One value of the config."""

    # With dots where it lies inside an object.
    key: str
    expression: Expression
    # Set if the value is a list, with the expression's value for each `layer`.
    is_for_each_layer: bool = False


@dataclass(frozen=True)
class Case:
    when: Expression
    config: tuple[Entry, ...]
    # The values that each setting may have. None stands for any.
    only: Mapping[str, list[Any] | None]


class Refusal(NamedTuple):
    key: str
    when: Expression
    because: str


class Notice(NamedTuple):
    when: Expression
    text: str


@dataclass(frozen=True)
class Target:
    """A mapping that a family's runs can be exported with."""

    name: str
    when: Expression
    # For a model with several parts: the key that the family's config goes under, and what stands beside it.
    text_model_under: str | None
    config: tuple[Entry, ...]


@dataclass(frozen=True)
class Family:
    """One family's file, together with the common one. A later entry wins over an earlier."""

    targets: tuple[Target, ...]
    derived: Mapping[str, Expression]
    cases: tuple[Case, ...]
    refusals: tuple[Refusal, ...]
    notices: tuple[Notice, ...]


@dataclass(frozen=True)
class Rules:
    """common.yaml explains the fields that are named after its sections."""

    defaults: Mapping[str, Any]
    sizes: tuple[str, ...]
    lookalikes: tuple[str, ...]
    of_transformers: tuple[str, ...]
    only_in_record: tuple[str, ...]
    only_in_base_yml: tuple[str, ...]
    student_section: str
    of_other_models: tuple[str, ...]
    logged_names: Mapping[str, str]
    installed_in: str
    preset_folders: tuple[str, ...]
    # The settings of each, by its path in MaxText's configs folder.
    bundled_files: Mapping[str, Mapping[str, Any]]
    # By model_name.
    presets: Mapping[str, Mapping[str, Any]]
    # By decoder_block.
    families: Mapping[str, Family]

    @property
    def sections(self) -> set[str]:
        """The keys that have settings of the model inside them."""
        return {self.student_section, *(key.partition(".")[0] for key in self.defaults if "." in key)}


@cache
def rules() -> Rules:
    folder = resources.files("converters.configs") / "train_config"
    files = [file for file in folder.iterdir() if file.name.endswith(".yaml")]
    documents = {file.name: yaml_file.parse(file.read_bytes(), file.name) for file in files}
    common = documents.pop(_COMMON)
    presets: dict[str, Mapping[str, Any]] = {}
    families: dict[str, Family] = {}
    for _, document in sorted(documents.items()):
        presets |= _presets(document["presets"])
        families |= dict.fromkeys(document["decoder_blocks"], _family(common, document))
    return Rules(
        defaults=common["defaults"],
        sizes=tuple(common["sizes"]),
        lookalikes=tuple(common["lookalikes"]),
        of_transformers=tuple(common["of_transformers"]),
        only_in_record=tuple(common["only_in_record"]),
        only_in_base_yml=tuple(common["only_in_base_yml"]),
        student_section=common["student_section"],
        of_other_models=tuple(common["of_other_models"]),
        logged_names=common["logged_names"],
        installed_in=common["installed_in"],
        preset_folders=tuple(common["preset_folders"]),
        bundled_files=common["bundled_files"],
        presets=presets,
        families=families,
    )


def _presets(section: Node) -> dict[str, dict[str, Any]]:
    presets: dict[str, dict[str, Any]] = {}
    for name, own in section.items():
        if name != "shared":
            inherited = presets[own["like"]] if "like" in own else section.child("shared")
            presets[name] = inherited | {key: value for key, value in own.items() if key != "like"}
    return presets


def _family(common: Node, own: Node) -> Family:
    common_cases = [_case(section, own.get("without", [])) for section in (common, *common["cases"])]
    own_cases = [_case(section, []) for section in (own, *own.get("cases", []))]
    derived = common["derived"] | own.child("derived")
    refusals = [*common["refuse"], *own.get("refuse", [])]
    notices = [*common["notices"], *own.get("notices", [])]
    return Family(
        targets=tuple(map(_target, own["mappings"])),
        derived={name: expressions.parse(text) for name, text in derived.items()},
        cases=(*common_cases, *own_cases),
        refusals=tuple(Refusal(section["key"], _when(section), section["because"]) for section in refusals),
        notices=tuple(Notice(_when(section), section["text"]) for section in notices),
    )


def _target(section: Node) -> Target:
    config = tuple(_entries(section.child("config")))
    return Target(section["name"], _when(section), section.get("text_model_under"), config)


def _case(section: Node, without: list[str]) -> Case:
    config = tuple(entry for entry in _entries(section.child("config")) if entry.key.split(".")[0] not in without)
    only = {key: None if values == "any" else values for key, values in section.child("only").items()}
    return Case(_when(section), config, only)


def _when(section: Node) -> Expression:
    return expressions.parse(section.get("when", True))


def _entries(config: Node, prefix: str = "") -> Iterator[Entry]:
    for name, value in config.items():
        if not isinstance(value, Node):
            yield Entry(prefix + name, expressions.parse(value))
        elif "each_layer" in value:
            yield Entry(prefix + name, expressions.parse(value["each_layer"]), is_for_each_layer=True)
        else:
            yield from _entries(value, f"{prefix}{name}.")
