"""The config values that follow from a run's own settings, and what is said about them in the trainer's words."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from converters.mapping.resolve.config import nesting
from converters.mapping.resolve.config.values import FILE, RUN, Config, shown


@dataclass(frozen=True)
class RunConfig:
    values: dict[str, Any] = field(default_factory=dict)
    # For each value, by its dotted key, the trainer's settings that it follows from. Empty for a constant.
    reasons: dict[str, str] = field(default_factory=dict)

    def under(self, key: str) -> "RunConfig":
        """The part that describes one component of a model."""
        return RunConfig(self.values.get(key, {}), nesting.under(f"{key}.", self.reasons))

    def explanations(self, config: Config, problems: Sequence[str]) -> Iterator[str]:
        """Traces each config key that a problem names back to the setting that the user knows."""
        named = set(re.findall(r"\w+(?:\.\w+)*", " ".join(problems)))
        for key in config.keys_from(RUN):
            if key in named and self.reasons.get(key):
                yield f"{key} follows from the run's settings, which may be another run's: {self.reasons[key]}"


def report_overruled(config: Config, of_run: Mapping[str, Any]) -> None:
    """A config.json is often borrowed from the published model, which the run may differ from."""
    differences = [
        f"{key} is {shown(config.values[key])} (the run's is {shown(value)})"
        for key, value in of_run.items()
        if config.origins.get(key) == FILE and config.values[key] != value
    ]
    if differences:
        config.notices.append(f"The given config wins over --train-config: {', '.join(differences)}.")
