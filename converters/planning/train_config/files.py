"""Reads the file that --train-config names, and the files that its base_config leads to."""

import difflib
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from converters.errors import MappingError, SourceError
from converters.planning.train_config import forms, values
from converters.planning.train_config.forms import Written
from converters.planning.train_config.rules import rules
from converters.storage import Location, locate
from converters.support import limits
from converters.support.text import size_text

_LONGEST_CHAIN = 16
# No URL, no backslash and no control code.
_PATH_OF_YAML = re.compile(r"[^:\\\x00-\x1f]{1,1000}\.ya?ml")
# A distillation run gives these to MaxText as the arguments of the model that it trains.
_STUDENT = "student_overrides."
# MaxText works these out, so only what it saves or logs has them both.
_WORKED_OUT = ("emb_dim", "num_decoder_layers")
# MaxText needs these from a file, so one that has them is a copy of base.yml rather than a list of arguments.
_OF_BASE_YML = ("logical_axis_rules", "mesh_axes", "decoder_block", "base_emb_dim", "rope_max_timescale")
_OF_TRANSFORMERS = ("model_type", "hidden_size", "num_hidden_layers", "rope_theta", "rope_scaling", "rms_norm_eps")
_NEARLY_THE_SAME = 0.9


@dataclass(frozen=True)
class SettingsFile:
    # What messages call it. The path of a base_config comes from a file, so it is never shown.
    label: str
    settings: Mapping[str, Written]

    @property
    def is_resolved(self) -> bool:
        """Whether it is MaxText's own record of a run, with the preset already applied."""
        return all(key in self.settings for key in _WORKED_OUT)

    @property
    def is_copy_of_base(self) -> bool:
        return all(key in self.settings for key in _OF_BASE_YML)

    @property
    def has_base_config(self) -> bool:
        return self.settings.get("base_config") not in (None, "", "null", "None", "~")

    @property
    def base(self) -> Written | None:
        """The path of the file that it builds on."""
        if self.is_resolved:
            return None
        return self.settings["base_config"] if self.has_base_config else self.settings.get(forms.FILE_ARGUMENT)


def read_chain(location: Location) -> list[SettingsFile]:
    """The file and those that it builds on, from the lowest base up."""
    if location.file() is None:
        raise MappingError(f"Found no file at {location}. --train-config takes a file with the run's settings.")
    given = _read(location, "--train-config")
    chain = [given]
    while chain[0].base is not None:
        if len(chain) > _LONGEST_CHAIN:
            raise MappingError(f"base_config leads in a circle, or through more than {_LONGEST_CHAIN} files.")
        name = _name_of_base(chain[0])
        label = "the base_config of --train-config" if len(chain) == 1 else f"base_config number {len(chain)}"
        location = _beside(location, name)
        chain.insert(0, _read(location, label) if _is_file(location) else _of_maxtext(name, chain[0]))
    student = {key.removeprefix(_STUDENT): value for key, value in given.settings.items() if key.startswith(_STUDENT)}
    return [*chain, SettingsFile("student_overrides", student)] if student and not given.is_resolved else chain


def own_preset(location: Location, model_name: str) -> SettingsFile | None:
    """MaxText prefers a preset in a models folder beside the file, or one level up, to the one that it comes with."""
    for folder in ("models", "../models", "models/deprecated", "../models/deprecated"):
        candidate = _beside(location, f"{folder}/{model_name}.yml")
        if _is_file(candidate) and str(candidate) != str(location):
            return _read(candidate, f"{folder}/{model_name}.yml")
    return None


def _read(location: Location, label: str) -> SettingsFile:
    try:
        data = location.read(limits.SETTINGS_BYTES)
    except SourceError:
        data = None  # The error has the path.
    if data is None:
        raise MappingError(f"Cannot read {label}. It must be a file of at most {size_text(limits.SETTINGS_BYTES)}.")
    file = SettingsFile(label, forms.parse(data, label))
    if problems := list(_strange_keys(file)):
        raise MappingError(f"{label} has keys that MaxText does not know.", problems)
    return file


def _strange_keys(file: SettingsFile) -> Iterator[str]:
    """MaxText refuses a key that it does not know. Here, one that was meant for the model would be passed over."""
    if file.is_resolved:
        return
    known = rules().defaults
    for key in file.settings:
        section, _, inner = key.partition(".")
        if key in _OF_TRANSFORMERS:
            yield f"{key} is a key of config.json. Give that with --config FILE or --set KEY=VALUE"
        elif inner in ("model_name", "decoder_block") and not section.endswith("_overrides"):
            yield f"{inner} lies inside a section. Move the settings to the top level"
        elif key not in known and key not in rules().lookalikes and not file.is_copy_of_base:
            for meant in difflib.get_close_matches(key.lower(), known, n=1, cutoff=_NEARLY_THE_SAME):
                yield f"{key}: did you mean {meant}?"


def _name_of_base(file: SettingsFile) -> str:
    name = file.base
    if not isinstance(name, str) or not _PATH_OF_YAML.fullmatch(name):
        raise MappingError(f"In {file.label}, base_config must be the path of one .yml or .yaml file.")
    return name


def _beside(location: Location, name: str) -> Location:
    """Where a path in a file leads. From a bucket it leads only to the same bucket, never to this machine's files."""
    if not location.is_remote:
        return locate(posixpath.join(str(location.parent), name))
    folder = location.parent
    for part in PurePosixPath(name.lstrip("/")).parts:
        folder = folder.parent if part == ".." else folder / part
    return folder


def _is_file(location: Location) -> bool:
    try:
        return location.file() is not None
    except SourceError:  # The user may have no access beside the file.
        return False


def _of_maxtext(name: str, child: SettingsFile) -> SettingsFile:
    """Stands in for a file that comes with MaxText, wherever that was installed."""
    path = PurePosixPath(name)
    if path.parent.name in ("models", "deprecated") and path.stem in rules().presets:
        return SettingsFile(f"the preset {path.stem}", values.as_written(rules().presets[path.stem]))
    if any(path.match(neutral) or name == posixpath.basename(neutral) for neutral in rules().neutral_files):
        return SettingsFile("MaxText's base.yml", {})
    raise MappingError(f"The file that base_config names in {child.label} is missing. Copy it to where that leads.")
