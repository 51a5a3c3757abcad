"""Keras's layer classes and their variables, from configs/conventions/keras.yaml."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any, NamedTuple

from converters.core import dtypes
from converters.sources.base import Array
from converters.support import bundled

_COUNTER = re.compile(r"_[0-9]+$")


class Variable(NamedTuple):
    name: str
    if_settings: tuple[str, ...]
    unless_settings: tuple[str, ...]
    # Empty if any rank will do.
    ranks: tuple[int, ...]
    is_trained: bool

    def exists(self, settings: Mapping[str, object]) -> bool:
        is_wanted = not self.if_settings or any(settings[name] for name in self.if_settings)
        return is_wanted and not any(settings[name] for name in self.unless_settings)

    def fits(self, array: Array) -> bool:
        return not self.ranks or len(array.shape) in self.ranks or bool(array.damage)


@dataclass(frozen=True)
class LayerClass:
    name: str
    variables: tuple[Variable, ...]
    cell: str | None

    def variables_of(self, arrays: Sequence[Array], saved: Mapping[str, object]) -> tuple[Variable, ...] | None:
        """What each array is. Settings that were not saved may have any value. None unless just one answer fits."""
        known = {**saved, "quantized": dtypes.is_integer(arrays[0].dtype) and not arrays[0].damage}
        asked = {name for variable in self.variables for name in variable.if_settings + variable.unless_settings}
        unknown = sorted(asked - known.keys())
        answers = set()
        for values in product((False, True), repeat=len(unknown)):
            settings = known | dict(zip(unknown, values, strict=True))
            variables = tuple(variable for variable in self.variables if variable.exists(settings))
            if len(variables) == len(arrays) and all(map(Variable.fits, variables, arrays)):
                answers.add(variables)
        return answers.pop() if len(answers) == 1 else None


class Attribute(NamedTuple):
    """An attribute in which one of Keras's own layers keeps another layer."""

    position: int
    layer_name: str | None
    class_name: str | None
    settings: tuple[str, ...]


@dataclass(frozen=True)
class Conventions:
    # By the class's name in snake case.
    classes: Mapping[str, LayerClass]
    attributes: Mapping[str, Attribute]
    layer_lists: frozenset[str]
    state_keys: frozenset[str]
    optimizers: frozenset[str]

    def class_called(self, class_name: str) -> LayerClass | None:
        return self.classes.get(snake_case(class_name))

    def class_behind(self, automatic_name: str) -> LayerClass | None:
        """The class from which Keras makes a name such as `conv2d_3`."""
        return self.classes.get(without_counter(automatic_name))


def snake_case(class_name: str) -> str:
    """As Keras spells a class in names and keys: `Conv2DTranspose` gives `conv2d_transpose`, and `PReLU` `p_re_lu`."""
    before_words = re.sub(r"(.)([A-Z][a-z]+)", r"\1_\2", class_name)
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", before_words).lower()


def without_counter(name: str) -> str:
    return _COUNTER.sub("", name)


@cache
def conventions() -> Conventions:
    table = bundled.conventions("keras")
    classes = {
        snake_case(name): LayerClass(name, tuple(map(_variable, entry.get("variables", ()))), entry.get("cell"))
        for entry in table["layers"]
        for name in entry["classes"]
    }
    attributes = {
        key: Attribute(position, entry.get("name"), entry.get("class"), tuple(entry.get("settings", ())))
        for position, (key, entry) in enumerate(table["attributes"].items())
    }
    return Conventions(
        classes, attributes, frozenset(table["layer_lists"]), frozenset(table["state"]), frozenset(table["optimizers"])
    )


def _variable(entry: Mapping[str, Any]) -> Variable:
    return Variable(
        entry["name"],
        if_settings=tuple(entry.get("if", ())),
        unless_settings=tuple(entry.get("unless", ())),
        ranks=tuple(entry.get("ranks", ())),
        is_trained=entry.get("trained", True),
    )
