"""A config in the making: its values, where each came from, and what is wrong with them."""

import json
import math
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from converters.mapping.language.expressions import Expression
from converters.mapping.language.spec import Adjustment
from converters.mapping.resolve.config import nesting
from converters.mapping.resolve.config.purpose import Purpose

# Where a value can come from, in the words of a dry run.
FILE = "--config"
SET = "--set"
RUN = "--train-config"
SHAPES = "the shapes"
TENSORS = "the tensors"
PRESET = "the preset"
MAPPING = "the mapping"
COMPUTED = "other values"
PUBLISHED = "config.json"
CLASS = "the model's class"
TOKENIZER = "the tokenizer"
GENERATION_CONFIG = "generation_config.json"

_LONGEST_SHOWN = 200


@dataclass
class Config:
    values: dict[str, Any] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    # The keys for which the mapping had to guess.
    assumed: list[str] = field(default_factory=list)
    # The adjustments whose `when` holds.
    adjustments: list[Adjustment] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    # The keys that a problem or a notice is about, since one message for a key is enough.
    mentioned: set[str] = field(default_factory=set)
    # The objects whose entries stand in `values` under dotted keys.
    nested: tuple[str, ...] = ()
    purpose: Purpose = Purpose.EXPORT

    def beside(self, key: str, name: str) -> Any:
        """The value of `name` in the object that holds `key`, or None."""
        return self.values.get(nesting.prefix(key, self.nested) + name)

    def put(self, key: str, value: Any, origin: str) -> None:
        """Stores a copy, so that editing a plan's config changes neither the mapping nor another plan."""
        self.values[key] = deepcopy(value)
        self.origins[key] = origin

    def remove(self, key: str) -> None:
        del self.values[key], self.origins[key]

    def keys_from(self, *origins: str) -> list[str]:
        return [key for key, origin in self.origins.items() if origin in origins]

    def refuse(self, key: str, problem: str) -> None:
        if key not in self.mentioned:
            self.mentioned.add(key)
            self.problems.append(problem)

    def report_departure(self, key: str, problem: str, notice: str) -> None:
        """Reports a value that the training code cannot have.

        An export with it would be a wrong model. On the way back it is right for the published model, and it is the
        training code that will compute something else, so there it is only a notice.
        """
        if self.purpose is Purpose.HF2ORBAX:
            self.mentioned.add(key)
            self.notices.append(notice)
        elif self.purpose.checks_settings:
            self.refuse(key, problem)

    def compute(self, expression: Expression | None) -> float | None:
        """An expression over config keys. None where it gives no number: the key at fault is reported elsewhere."""
        if expression is None:
            return None
        result = expression(self.values)
        return result if math.isfinite(result) else None


def is_number(value: Any) -> bool:
    """False for booleans, NaN, infinity and integers that a float cannot hold."""
    return type(value) in (int, float) and abs(value) < 2**53


def is_among(value: Any, choices: tuple[Any, ...] | list[Any]) -> bool:
    """Like `in`, but 1 is not true and 0 is not false."""
    return any(value == choice and isinstance(value, bool) == isinstance(choice, bool) for choice in choices)


def shown(value: Any) -> str:
    text = json.dumps(value)
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."


def set_option(key: str, value: Any) -> str:
    """The option that gives a key this value, as it is typed into a shell."""
    if isinstance(value, list | dict):
        return f"--set '{key}={json.dumps(value)}'"
    return f"--set {key}={value if isinstance(value, str) else json.dumps(value)}"
