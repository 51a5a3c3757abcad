"""Splits a file of settings into keys and their text: YAML or JSON, a command line, or the log of a run.

These files hold tokens and bucket names. So no message quotes one, and no error keeps the parser's as its cause.
"""

import re
from collections.abc import Iterable, Iterator
from enum import Enum

import yaml

from converters.errors import MappingError
from converters.mapping.language import yaml_file
from converters.planning.train_config.command_line import arguments_in
from converters.planning.train_config.rules import rules
from converters.planning.train_config.spelling import setting_meant_by


class Unusable(Enum):
    """What stands in place of a value. It is a fault only if the model depends on that setting."""

    TOO_NESTED = "has lists or maps inside it"
    GIVEN_TWICE = "is given twice, with different values"


# A value as it is written.
Written = str | list[str] | Unusable

_MOST_SETTINGS = 10_000
_LONGEST_KEY = 1_000
_LOGGED = re.compile(r"Config\sparam\s(\w+):[^\S\r\n]([^\r\n]*)")
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
# Within a logged object, as in `Config param lora: {'lora_alpha': 16.0, ...}`.
_LOGGED_ENTRY = re.compile(r"'(\w+)': '?([\w.+-]*)")
_KEY_OF_ARGUMENT = re.compile(r"(?<!\S)([\w.-]+)=")
_HAS_ARGUMENT = re.compile(r"\w=")
_HAS_YAML_KEY = re.compile(r"""^[ \t{]*["']?\w+["']?[ \t]*:[\s"\d]""", re.MULTILINE)
# JSON writes an emoji as two of these, which YAML does not allow. No setting of the model has one.
_HALF_A_CHARACTER = re.compile(rb"\\u[dD][89a-fA-F][0-9a-fA-F]{2}")
_YAML_TAG = "tag:yaml.org,2002:"


def parse(data: bytes, label: str) -> dict[str, Written]:
    """The file's settings. One that lies in a section has a dotted key, such as lora.lora_alpha."""
    text = data.decode("utf-8-sig", errors="replace")
    if re.search(r"Config\sparam\smodel_name:", text):
        return _collected(_from_log(text), label)
    if _HAS_ARGUMENT.search(text) and not _HAS_YAML_KEY.search(text):
        return _collected(_from_command_line(text, label), label)
    return _from_yaml(data, label)


def _collected(pairs: Iterable[tuple[str, Written]], label: str) -> dict[str, Written]:
    settings: dict[str, Written] = {}
    for key, value in pairs:
        if len(key) > _LONGEST_KEY:
            raise MappingError(f"{label} has a key past the limit of {_LONGEST_KEY:,} characters. Remove it.")
        if settings.setdefault(key, value) != value:
            settings[key] = Unusable.GIVEN_TWICE
        if len(settings) > _MOST_SETTINGS:
            raise MappingError(f"{label} has more than {_MOST_SETTINGS:,} settings. Give the settings of one run.")
    return settings


def _from_log(text: str) -> Iterator[tuple[str, Written]]:
    for key, value in _LOGGED.findall(_COLOUR_CODE.sub("", text)):
        if value.startswith("{"):
            yield from ((f"{key}.{inner}", item) for inner, item in _LOGGED_ENTRY.findall(value))
        else:
            yield key, value.strip()


def _from_command_line(text: str, label: str) -> Iterator[tuple[str, Written]]:
    for key, value in arguments_in(text, label):
        if key in rules().sections and value.lstrip().startswith("{"):  # As in lora="{lora_alpha: 16}".
            yield from _from_yaml(f"{key}: {value}".encode(), f"the argument {key} in {label}").items()
        else:
            yield key, value


def _from_yaml(data: bytes, label: str) -> dict[str, Written]:
    """Builds no object, so the Python tags in the config.yml that MaxText saves are read like any other node."""
    data = _HALF_A_CHARACTER.sub(rb"\\u003f", data)
    try:
        yaml_file.check_size(yaml.parse(data, yaml.CSafeLoader), label)
        root = yaml.compose(data, yaml.CSafeLoader)
        if not isinstance(root, yaml.MappingNode):
            raise MappingError(f"{label} holds no settings. Write one a line, as in `model_name: qwen3-8b`.")
        return _collected(_settings_in(root), label)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        fault = f"is not valid YAML at line {line}. Check its quotes and brackets, and use plain spaces"
    except yaml.YAMLError:
        fault = "is not text. Save it as UTF-8"
    raise MappingError(f"{label} {fault}.")


def _settings_in(section: yaml.MappingNode, prefix: str = "") -> Iterator[tuple[str, Written]]:
    for key, node in _entries(section):
        yield prefix + key, _written(node)
        yield from _settings_below(node, prefix + key)


def _settings_below(node: yaml.Node, key: str) -> Iterator[tuple[str, Written]]:
    """Those in a list or a text are never read. They get a key all the same, so that a misplaced one is noticed."""
    if isinstance(node, yaml.MappingNode):
        yield from _settings_in(node, f"{key}.")
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _settings_below(item, f"{key}.[]")
    else:
        names = filter(setting_meant_by, _KEY_OF_ARGUMENT.findall(node.value))
        yield from ((f"{key}.[].{name}", Unusable.TOO_NESTED) for name in names)


def _entries(node: yaml.MappingNode) -> list[tuple[str, yaml.Node]]:
    """A map's own entries, and those that `<<` merges in and that it does not replace."""
    own = {id(key) for key, _ in node.value}
    yaml.constructor.SafeConstructor().flatten_mapping(node)
    named = [(key, value) for key, value in node.value if isinstance(key, yaml.ScalarNode)]
    entries = [(key.value, value) for key, value in named if id(key) in own]
    merged = {key.value: value for key, value in named if id(key) not in own}
    for name, _ in entries:
        merged.pop(name, None)
    return [*merged.items(), *entries]


def _written(node: yaml.Node) -> Written:
    if isinstance(node, yaml.ScalarNode):
        return str(node.value)
    if not isinstance(node, yaml.SequenceNode) or not all(isinstance(item, yaml.ScalarNode) for item in node.value):
        return Unusable.TOO_NESTED
    items = [str(item.value) for item in node.value]
    # A member of an enum is saved as a call whose last argument is its value, or its name in capitals.
    is_enum = node.tag.startswith(f"{_YAML_TAG}python/object/apply:")
    return items[-1].lower() if is_enum and items else items
