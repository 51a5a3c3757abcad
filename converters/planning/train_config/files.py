"""Reads the file that --train-config names, and the files that its base_config leads to."""

import difflib
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from converters.errors import MappingError, SourceError
from converters.planning.train_config import forms, values
from converters.planning.train_config.command_line import FILE_ARGUMENT
from converters.planning.train_config.forms import Written
from converters.planning.train_config.rules import rules
from converters.planning.train_config.spelling import setting_meant_by
from converters.storage import Location
from converters.support import limits
from converters.support.text import size_text

_LONGEST_CHAIN = 16
# No URL, no backslash and no control code.
_PATH_OF_YAML = re.compile(r"[^:\\\x00-\x1f]{1,1000}\.ya?ml")
_NEARLY_THE_SAME = 0.9


@dataclass(frozen=True)
class SettingsFile:
    # What messages call it. The path of a base_config comes from a file, so it is never shown.
    label: str
    settings: Mapping[str, Written]
    # None for what comes from the rules rather than from a file.
    location: Location | None = None
    # What the user should know about settings that stand in for a file.
    notice: str | None = None

    @property
    def is_resolved(self) -> bool:
        """Whether it is MaxText's own record of a run, with the preset already applied."""
        return all(key in self.settings for key in rules().only_in_record)

    @property
    def is_copy_of_base(self) -> bool:
        return all(key in self.settings for key in rules().only_in_base_yml)

    @property
    def has_base_config(self) -> bool:
        return self.settings.get("base_config") not in (None, "", "null", "None", "~")

    @property
    def base(self) -> Written | None:
        """The path of the file that it builds on."""
        if self.is_resolved:
            return None
        return self.settings["base_config"] if self.has_base_config else self.settings.get(FILE_ARGUMENT)


def read_chain(location: Location) -> list[SettingsFile]:
    """The file and those that it builds on, from the lowest base up."""
    if location.file() is None:
        raise MappingError(f"Found no file at {location}. --train-config takes a file with the run's settings.")
    given = _read(location, "--train-config")
    chain = [given]
    while chain[0].base is not None:
        if len(chain) > _LONGEST_CHAIN:
            raise MappingError(f"base_config leads in a circle, or through more than {_LONGEST_CHAIN} files.")
        label = "the base_config of --train-config" if len(chain) == 1 else f"base_config number {len(chain)}"
        chain.insert(0, _base_of(chain[0], location.parent, label))

    section = f"{rules().student_section}."
    merged = {key: value for file in chain for key, value in file.settings.items()}
    student = {key.removeprefix(section): value for key, value in merged.items() if key.startswith(section)}
    return [*chain, SettingsFile(rules().student_section, student)] if student and not given.is_resolved else chain


def own_preset(chain: Sequence[SettingsFile], model_name: str) -> SettingsFile | None:
    """MaxText prefers a preset in a models folder beside its YAML file, or one level up, to the one that it comes with.

    The name is that of a bundled preset, so no file can choose where this looks.
    """
    read = [file for file in chain if file.location]
    has_file_argument = len(read) > 1 and not read[-1].has_base_config
    location = (read[-2] if has_file_argument else read[-1]).location
    assert location is not None
    for models in rules().preset_folders:
        for prefix, folder in {"": location.parent, "../": location.parent.parent}.items():
            candidate = folder / f"{models}/{model_name}.yml"
            if _is_file(candidate) and str(candidate) != str(location):
                return _read(candidate, f"{prefix}{models}/{model_name}.yml")
    return None


def _read(location: Location, label: str) -> SettingsFile:
    try:
        data = location.read(limits.SETTINGS_BYTES)
    except SourceError:
        data = None  # The error has the path.
    if data is None:
        raise MappingError(f"Cannot read {label}. It must be a file of at most {size_text(limits.SETTINGS_BYTES)}.")
    file = SettingsFile(label, forms.parse(data, label), location)
    if problems := list(dict.fromkeys(_strange_keys(file))):
        raise MappingError(f"{label} has keys that MaxText does not know.", problems)
    return file


def _strange_keys(file: SettingsFile) -> Iterator[str]:
    """MaxText refuses a key that it does not know. Here, one that was meant for the model would be passed over."""
    known = rules().defaults
    for written in file.settings:
        key = written.removeprefix(f"{rules().student_section}.")
        if key in known or key in rules().lookalikes or key.partition(".")[0] in rules().of_other_models:
            continue
        meant = setting_meant_by(key)
        if file.is_resolved and (meant in file.settings or meant not in known):
            continue
        if meant in rules().of_transformers:
            yield f"{meant} is a key of config.json. Give that with --config FILE or --set KEY=VALUE"
        elif meant and "." in key and "." not in meant:
            yield f"{meant} lies inside a section or another value. Move it to the top level"
        elif meant:
            yield f"{meant} is written in another way. Spell it exactly like this"
        elif not file.is_copy_of_base:
            for nearest in difflib.get_close_matches(key.lower(), known, n=1, cutoff=_NEARLY_THE_SAME):
                yield f"{key}: did you mean {nearest}?"


def _base_of(child: SettingsFile, folder: Location, label: str) -> SettingsFile:
    """The file that `child` builds on. It is read only if it lies within the folder of the user's file."""
    name = child.base
    if not isinstance(name, str) or not _PATH_OF_YAML.fullmatch(name):
        raise MappingError(f"In {child.label}, base_config must be the path of one .yml or .yaml file.")
    assert child.location is not None
    path = _plain_path(str(child.location.parent), name)
    root = _plain_path(str(folder))
    if not path.is_relative_to(root):
        return _of_an_installation(path, child)
    location = folder / str(path.relative_to(root))
    if _is_file(location):
        return _read(location, label)
    if bundled := _of_maxtext(PurePosixPath(name)):
        return bundled
    raise MappingError(f"The file that base_config names in {child.label} is missing. Copy it to where that leads.")


def _plain_path(*parts: str) -> PurePosixPath:
    """The parts joined, and without any `..`. No storage is asked, and a bucket's URL is taken as a relative path."""
    return PurePosixPath(posixpath.normpath(posixpath.join(*parts)))


def _is_file(location: Location) -> bool:
    try:
        return location.file() is not None
    except SourceError:  # The user may have no access beside the file.
        return False


def _of_an_installation(path: PurePosixPath, child: SettingsFile) -> SettingsFile:
    """Stands in for a file outside the folder, which must be one of MaxText's own."""
    fix = "copy it into the folder of --train-config, and give its path from there"
    bundled = _of_maxtext(path)
    if bundled is None or f"/{rules().installed_in}/" not in str(path).lower():
        raise MappingError(f"{child.label} builds on a file outside its folder, which is never read. So {fix}.")
    notice = f"{child.label} builds on {bundled.label}, which is taken as MaxText ships it. If you edited that, {fix}."
    return replace(bundled, notice=notice)


def _of_maxtext(path: PurePosixPath) -> SettingsFile | None:
    """Stands in for a file that comes with MaxText, if the path ends like one."""
    if path.stem in rules().presets and any(path.match(f"{models}/*") for models in rules().preset_folders):
        return SettingsFile(f"the preset {path.stem}", values.as_written(rules().presets[path.stem]))
    for name, settings in rules().bundled_files.items():
        if path.match(name) or str(path) == posixpath.basename(name):
            return SettingsFile(f"MaxText's {name}", values.as_written(settings))
    return None
