"""The config that Keras saves with a model. It is only looked at: nothing that it names is imported."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from converters.storage import Location
from converters.support.untrusted import json_object, parsing

_KERAS_PACKAGES = ("keras", "tf_keras", "tensorflow")


@dataclass(frozen=True)
class SavedObject:
    """A model, a layer or an optimizer."""

    class_name: str
    settings: Mapping[str, Any]
    # A user's class may have the name of one of Keras's own.
    is_custom: bool
    optimizer: "SavedObject | None"

    @property
    def name(self) -> str:
        return str(self.settings.get("name"))

    def under(self, setting: str) -> "SavedObject | None":
        return _saved_object(self.settings.get(setting))

    def listed(self, setting: str) -> list["SavedObject"]:
        return list(_objects_in(self.settings.get(setting)))

    @cached_property
    def inner(self) -> dict[str, "SavedObject"]:
        """The objects that the settings describe, by their names and in their order."""
        return {saved.name: saved for saved in _objects_in(self.settings)}

    def descendants(self) -> Iterator["SavedObject"]:
        for saved in self.inner.values():
            yield saved
            yield from saved.descendants()


def parse_config(text: bytes, file: Location) -> SavedObject | None:
    """None if the text describes no Keras object."""
    with parsing(file):
        return _saved_object(json_object(text))


def _saved_object(value: object) -> SavedObject | None:
    if not isinstance(value, dict) or "class_name" not in value or not isinstance(value.get("config"), dict):
        return None
    # Only the newer formats record the module.
    package = str(value.get("module", "keras")).partition(".")[0]
    compiled = value.get("compile_config")
    optimizer = _saved_object(compiled.get("optimizer")) if isinstance(compiled, dict) else None
    return SavedObject(str(value["class_name"]), value["config"], package not in _KERAS_PACKAGES, optimizer)


def _objects_in(value: object) -> Iterator[SavedObject]:
    if saved := _saved_object(value):
        yield saved
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _objects_in(item)
