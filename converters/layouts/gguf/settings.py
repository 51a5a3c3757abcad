"""A model's config, read as transformers' class reads it."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from converters.errors import MappingError
from converters.layouts.gguf.families import Family

FULL, SLIDING = "full_attention", "sliding_attention"
ORIGINAL_LENGTH = "rope_scaling.original_max_position_embeddings"
REFUSAL = "llama.cpp would not run this model as transformers does, so it cannot be written as GGUF."
_LARGEST_INTEGER = 2**31 - 1
_FLOAT32 = np.finfo(np.float32)


class Settings:
    """Each value is checked as it is read. The entries of rope_scaling go by dotted keys."""

    def __init__(self, config: Mapping[str, Any], family: Family) -> None:
        """The config has RoPE in the keys of transformers 4."""
        self.family = family
        self._given = dict(config)
        for alias, key in family.aliases.items():
            if alias in config and self._given.setdefault(key, config[alias]) != config[alias]:
                raise MappingError(f"The config's {alias} and {key} are one setting, but they disagree. Remove one.")
        for key, value in (config.get("rope_scaling") or {}).items():
            self._given[f"rope_scaling.{key}"] = value

        self._values = {**family.defaults, **self._given}
        heads = self.integer("num_attention_heads")
        self._assume("num_key_value_heads", heads)
        self._assume("head_dim", self.integer("hidden_size") // heads)
        self._assume("rope_scaling.rope_type", "default")

    def _assume(self, key: str, value: Any) -> None:
        if self._values.get(key) is None:
            self._values[key] = value

    def get(self, key: str) -> Any:
        return self._values.get(key)

    def integer(self, key: str, least: int = 1) -> int:
        value = self.get(key)
        if type(value) is not int or not least <= value <= _LARGEST_INTEGER:
            raise self._unfit(key, f"a whole number from {least} to {_LARGEST_INTEGER:,}")
        return value

    def number(self, key: str) -> float:
        value = self.get(key)
        if type(value) not in (int, float) or not float(_FLOAT32.tiny) <= value <= float(_FLOAT32.max):
            raise self._unfit(key, "a positive number")
        return float(value)

    def size(self, name: int | str) -> int:
        """A number, the value of a key, or that of the key which the family's `sizes` gives for a name."""
        return name if isinstance(name, int) else self.integer(self.family.sizes.get(name, name))

    def stated(self, key: str) -> str:
        """The start of a sentence about a key, such as `hidden_act is "gelu"`."""
        text = f"{key} is {json.dumps(self.get(key))}"
        return text if key in self._given else f"{text}, as transformers assumes where the config does not say"

    def _unfit(self, key: str, wanted: str) -> MappingError:
        return MappingError(REFUSAL, [f"{self.stated(key)}, but llama.cpp needs {wanted}"])

    @property
    def rope_type(self) -> str:
        return str(self.get("rope_scaling.rope_type"))

    @property
    def layers(self) -> int:
        return self.integer("num_hidden_layers")

    def period(self) -> int | None:
        """The n for which every nth layer attends to the whole context, and no other does.

        None if there is no such n, or if all layers are alike, at which llama.cpp stops.
        """
        layer_types = self.get("layer_types")
        if layer_types is None:
            assert self.family.period
            period = self.size(self.family.period)
            return period if 1 < period <= self.layers else None
        for period in range(2, self.layers + 1):
            if layer_types == [SLIDING if number % period else FULL for number in range(1, self.layers + 1)]:
                return period
        return None
