"""Finds MaxText's arguments in a saved command line, or in a script around one. Nothing is run or expanded."""

import re
import shlex
from collections.abc import Iterator, Sequence

from converters.errors import MappingError
from converters.planning.train_config.rules import rules
from converters.planning.train_config.spelling import setting_meant_by

# The key under which a command line has the YAML file that it gives to MaxText.
FILE_ARGUMENT = "the file argument"

# A key and its text.
Argument = tuple[str, str]

_LONGEST_SCRIPT = 100_000
_END_OF_COMMAND = "\n"
_TOKEN = re.compile(
    r"""
    \#[^\n]*
    | (?P<word> (?: >& | &> | [^\s;&|'"\\] | \\. | '[^']*' | "(?:[^"\\]|\\.)*" )+ )
    | (?P<end> [\n;&|] )
    | (?P<open_quote> ['"] )
    """,
    re.VERBOSE | re.DOTALL,
)
_ARGUMENT = re.compile(r"([a-z][\w.]*)=(.*)", re.DOTALL)
# MaxText takes M_HEAD_DIM from the environment as head_dim.
_FROM_ENVIRONMENT = re.compile(r"M_([A-Z0-9_]+)=(.*)")
_ASSIGNMENT = re.compile(r"[A-Z_][A-Z0-9_]*=")
# A launcher takes the whole command as one quoted word, which may follow `--command=` or `COMMAND=`.
_BEFORE_QUOTED_COMMAND = re.compile(r"\A(--[\w-]+|(?!M_)[A-Z_]+)=")
_EXPANSION = re.compile(r"\$(\w+|[@*]|\{[^}]*\})(\s.*)?|(\$\(|`).*", re.DOTALL)


def arguments_in(script: str, label: str) -> list[Argument]:
    """Raises MappingError if the script's commands describe different models, since any of them may be the run."""
    if len(script) > _LONGEST_SCRIPT:
        raise MappingError(f"{label} is too long for a command line. Write the settings as YAML.")
    exported: list[Argument] = []
    commands: list[list[Argument]] = []
    is_export_unused = False
    for words in _commands(script, label):
        arguments = list(_arguments(words, label))
        if words[0] == "export" and not any(map(_ARGUMENT.fullmatch, words)):
            exported += arguments
            is_export_unused |= bool(_about_the_model(arguments))
        elif _about_the_model(arguments):
            commands.append([*exported, *arguments])
            is_export_unused = False
        else:
            commands.append(arguments)
    if is_export_unused:
        commands.append(exported)
    _require_one_model(commands, label)
    return [argument for command in commands for argument in command]


def _commands(script: str, label: str) -> list[list[str]]:
    """The words of each command. A file without any program is one command's arguments, over several lines."""
    commands: list[list[str]] = [[]]
    for word in _words(re.sub(r"\\\r?\n", " ", script), label):
        if word == _END_OF_COMMAND:
            commands.append([])
        else:
            commands[-1].append(word)
    words = [word for command in commands for word in command]
    has_program = not all("=" in word or _argument(word) for word in words)
    return [command for command in (commands if has_program else [words]) if command]


def _words(script: str, label: str) -> Iterator[str]:
    """As a shell splits them, and with the words of a quoted command in its place."""
    for token in _TOKEN.finditer(script):
        if token["open_quote"]:
            raise MappingError(f"{label} has a quote that is never closed. Mend it.")
        if token["end"]:
            yield _END_OF_COMMAND
        elif token["word"]:
            # In `key= value` the key is left without its value.
            word = "".join(shlex.split(re.sub(r"\A([\w.]+)=\Z", r"\1", token["word"])))
            if "=" in word and re.search(r"\s", word) and not _ARGUMENT.fullmatch(word):
                yield from _words(_BEFORE_QUOTED_COMMAND.sub("", word), label)
            else:
                yield word


def _arguments(words: Sequence[str], label: str) -> Iterator[Argument]:
    is_among_arguments = False
    for word in words:
        if _EXPANSION.fullmatch(word):
            raise MappingError(f"{label} has a shell variable that may hold more arguments. Write them out.")
        if argument := _argument(word):
            is_among_arguments |= not _FROM_ENVIRONMENT.fullmatch(word)
            yield argument
        elif is_among_arguments or not _ASSIGNMENT.match(word):  # MODEL_NAME=x before them is the script's variable.
            for key in filter(None, map(setting_meant_by, re.split(r"[=:,]", word))):
                raise MappingError(
                    f"{label} has {key} in a form that MaxText does not take. "
                    f"Write {key}=VALUE, without dashes or spaces, or remove it if it is not MaxText's."
                )


def _argument(word: str) -> Argument | None:
    if from_environment := _FROM_ENVIRONMENT.fullmatch(word):
        return from_environment[1].lower(), from_environment[2]
    if argument := _ARGUMENT.fullmatch(word):
        return argument[1], argument[2]
    if word.endswith((".yml", ".yaml")):
        return FILE_ARGUMENT, word.split()[-1]
    return None


def _about_the_model(arguments: Sequence[Argument]) -> set[Argument]:
    keys = {*rules().defaults, *rules().sections, "base_config", FILE_ARGUMENT}
    student = f"{rules().student_section}."
    return {(key, text) for key, text in arguments if key.removeprefix(student) in keys}


def _require_one_model(commands: Sequence[list[Argument]], label: str) -> None:
    models = [model for model in map(_about_the_model, commands) if model]
    differing = {key for model in models for key, _ in model ^ models[0]}
    if differing:
        raise MappingError(
            f"{label} has several commands, which differ in {', '.join(sorted(differing))}. Keep only the one that "
            "trained this checkpoint. If it goes on over several lines, end each but the last with a backslash."
        )
