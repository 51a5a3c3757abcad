"""Merges the defaults, the run's files and its preset in MaxText's order.

MaxText lets the preset win over every YAML file, and the command line win over the preset if override_model_config
is set. A file does not say which of the two it records, so `_first_with_arguments` goes by what can have run.
"""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from converters.errors import MappingError
from converters.planning.train_config import files, values
from converters.planning.train_config.files import SettingsFile
from converters.planning.train_config.forms import Written
from converters.planning.train_config.rules import rules
from converters.storage import Location
from converters.support.text import some

DEFAULTS = "MaxText's defaults"
_NO_PRESET = "default"
_MOST_REFERENCES = 8


@dataclass
class Run:
    """A run's settings. A value gets its type when it is asked for, so one that the model ignores is never a fault."""

    written: dict[str, Written] = field(default_factory=dict)
    # The label of the file that each value comes from.
    origins: dict[str, str] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, layers: Sequence[SettingsFile]) -> "Run":
        """A later file wins over an earlier."""
        run = cls(notices=[layer.notice for layer in layers if layer.notice])
        for layer in (SettingsFile(DEFAULTS, values.as_written(rules().defaults)), *layers):
            run.written.update(layer.settings)
            run.origins.update(dict.fromkeys(layer.settings, layer.label))
        return run

    def value(self, key: str) -> Any:
        return self.value_like(key, rules().defaults[key])

    def value_like(self, key: str, default: Any) -> Any:
        written = self.written[key]
        for _ in range(_MOST_REFERENCES):
            written = self.written.get(values.referred_key(written) or "", written)
        try:
            value = values.typed(written, default)
        except ValueError as error:
            raise MappingError(f"In {self.origins[key]}, {key} {error}.") from None
        # The tuned model has the architecture of its base.
        return value.replace("-Instruct", "") if key == "model_name" else value

    def cited(self, key: str) -> str:
        return f"{key} is {values.shown(self.value(key))} in {self.origins[key]}"


def read_run(location: Location) -> Run:
    chain = files.read_chain(location)
    without_preset = Run.of(chain)
    if all(without_preset.origins[key] == DEFAULTS for key in ("model_name", "decoder_block", *rules().sizes)):
        raise MappingError("--train-config says nothing about the model. Add the run's model_name or decoder_block.")
    model_name = without_preset.value("model_name")
    if model_name == _NO_PRESET:
        return without_preset

    preset = _preset(chain, model_name)
    if chain[-1].is_resolved:
        return Run.of([preset, *chain])
    changes = [_changed_keys(file, chain, preset) for file in chain]
    first = _first_with_arguments(chain, changes, preset, without_preset.value("override_model_config"))
    overruled = sorted({key for keys in changes[:first] for key in keys} - _keys_of(chain[first:]))
    run = Run.of([*chain[:first], preset, *chain[first:]])
    for key in overruled:
        run.origins[key] += ", which wins over a YAML file as in MaxText (see override_model_config)"
    if overruled:
        run.notices.append(f"As in MaxText, {preset.label} wins over a YAML file's {some(overruled)}.")
    return run


def _preset(chain: Sequence[SettingsFile], model_name: str) -> SettingsFile:
    presets = rules().presets
    if model_name not in presets:
        nearest = difflib.get_close_matches(model_name[:100].lower(), presets)
        raise MappingError(
            f"model_name is {values.shown(model_name)}, which is none of MaxText's presets that can be exported. "
            + (f"The nearest are {', '.join(nearest)}. " if nearest else "")
            + "For a model of your own, give model_name: default, with its decoder_block and its sizes."
        )
    bundled = values.as_written(presets[model_name])
    if own := files.own_preset(chain, model_name):
        context = {key: value for key, value in bundled.items() if key == "published_context"}
        return SettingsFile(own.label, {**context, **own.settings})
    return SettingsFile(f"the preset {model_name}", bundled)


def _keys_of(layers: Sequence[SettingsFile]) -> set[str]:
    return {key for layer in layers for key in layer.settings}


def _changed_keys(file: SettingsFile, chain: Sequence[SettingsFile], preset: SettingsFile) -> list[str]:
    """The settings that the file has and the preset has otherwise."""
    if_preset_wins, if_file_wins = Run.of([*chain, preset]), Run.of([*chain, preset, file])
    in_both = [key for key in rules().defaults if key in file.settings and key in preset.settings]
    return [key for key in in_both if if_file_wins.value(key) != if_preset_wins.value(key)]


def _first_with_arguments(
    chain: Sequence[SettingsFile], changes: Sequence[list[str]], preset: SettingsFile, may_override: bool
) -> int:
    """From which file on the settings stand for a command line, and so win over the preset."""
    given, changed = chain[-1], changes[-1]
    if not may_override:
        if changed and not given.has_base_config and not given.is_copy_of_base:
            raise MappingError(
                f"MaxText refuses arguments that differ from {preset.label}. If the run changed these, add "
                "override_model_config: true. If they stood in its YAML file, the preset won, so remove them.",
                _differences(changed, chain, preset),
            )
        return len(chain)

    for position, file in enumerate(chain):
        is_below_others = file.is_copy_of_base and file is not given
        if not is_below_others and any(key in rules().sizes for key in changes[position]):
            return position
    if changed and given.has_base_config:
        raise MappingError(
            f"These differ from {preset.label}, which wins over a YAML file even with override_model_config. If they "
            "stood in the run's YAML file, remove them. If they were on its command line, move them to a file without "
            "base_config.",
            _differences(changed, chain, preset),
        )
    return len(chain) - 1


def _differences(keys: Sequence[str], chain: Sequence[SettingsFile], preset: SettingsFile) -> list[str]:
    of_files, of_preset = Run.of([preset, *chain]), Run.of([*chain, preset])
    return [f"{of_files.cited(key)}, and {values.shown(of_preset.value(key))} in the preset" for key in keys]
