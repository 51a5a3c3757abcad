"""Every --help ends with examples, which the parser and the options' own checks accept."""

import re
import shlex

import pytest
import support as s
from converters.cli.arguments import parser

from converters.mapping.language import catalog
from converters.planning.options import DECLARATIONS, Options

# The commands that take another's options.
OPTIONS_OF = {"orbax2hf": "export", "tf2hf": "export", "mapping draft": "draft"}


def names_under(*command):
    """The command, and all those that its help lists."""
    listing = re.search(r"^(?:commands|actions):\n(.*?)\n\n", s.succeed(*command, "--help").stdout, re.M | re.S)
    yield " ".join(command)
    for name in re.findall(r"^ {4}(\w+)", listing[1], re.M) if listing else []:
        yield from names_under(*command, name)


COMMANDS = list(names_under())


def examples(command):
    lines = re.findall(r"^  convert (.*)", s.succeed(*command.split(), "--help").stdout, re.M)
    return [line.partition(" > ")[0] for line in lines if not line.endswith("--help")]


def test_the_commands_are_found():
    assert {"", "export", "push", "mapping draft"} < set(COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_has_examples_that_are_accepted(command):
    assert examples(command)
    for example in examples(command):
        assert example.startswith(command)
        given = vars(parser().parse_args(shlex.split(example)))
        assert given.get("mapping") in (None, *catalog.names())
        name = max((each for each in COMMANDS if example.startswith(each)), key=len)
        if name not in ("mapping list", "mapping show"):
            Options.parse({key: given[key] for key in given.keys() & DECLARATIONS}, OPTIONS_OF.get(name, name))
