"""The commands and their positional arguments. Their options are declared in converters/planning/options/."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from converters.planning.options import DECLARATIONS, taken_by
from converters.planning.options import values as option_values
from converters.planning.options.declaration import Command, Declaration, flag
from converters.support.text import printable
from converters.support.version import VERSION

from . import commands
from .examples import examples_of

_EXIT_STATUS = """\
exit status:
  0 done, 1 a check or a batch step failed, 2 wrong usage, mapping or config,
  3 source missing or damaged, 4 output cannot be written"""
_EXPORT_COMMANDS = {
    "export": "export a checkpoint of any format",
    "orbax2hf": "export an Orbax, Flax or T5X checkpoint",
    "tf2hf": "export a TensorFlow checkpoint",
}
_ANY_SOURCE = "a run, a step or a checkpoint; local, gs:// or s3://"
# How each shell completes a path, in shtab's terms.
_COMPLETE_PATH = {"bash": "_shtab_compgen_files", "zsh": "_files", "tcsh": "f"}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today could become ambiguous with the next option.
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **settings)
        self.epilog = examples_of(self.prog)

    def error(self, message: str) -> Any:
        self.exit(2, printable(f"error: {message}. See `{self.prog} --help`.\n"))


class _Completion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, _: Any, shell: str | Sequence[Any] | None, *__: Any) -> None:
        import shtab

        print(shtab.complete(parser, str(shell)))
        parser.exit()


def parser() -> argparse.ArgumentParser:
    """The parser of the whole command line. Its result's `run` is a function that takes the rest as keywords."""
    top = _Parser(
        prog="ckpt-convert" if os.path.basename(sys.argv[0]) == "ckpt-convert" else "convert",
        description="Convert JAX and TensorFlow checkpoints for PyTorch, exactly and in bounded memory.",
    )
    top.epilog = f"{top.epilog}\n\n{_EXIT_STATUS}"
    top.add_argument("--version", action="version", version=f"ckpt-convert {VERSION}")
    top.add_argument(
        "--completion",
        action=_Completion,
        choices=("bash", "zsh", "tcsh"),
        default=argparse.SUPPRESS,
        help="print a shell completion script",
    )
    _add_commands(top.add_subparsers(title="commands", metavar="COMMAND", required=True))
    return top


def _add_commands(parent: Any) -> None:
    """In the order of the work: look, export, check and publish."""
    inspect = _add_command(parent, "inspect", commands.inspect, "list a checkpoint's steps, items and arrays")
    _add_paths(inspect, src=_ANY_SOURCE)
    _add_options(inspect, "inspect")

    for name, summary in _EXPORT_COMMANDS.items():
        export = _add_command(parent, name, commands.export, summary)
        # Only the other two insist on a format.
        export.set_defaults(command=None if name == "export" else name)
        _add_paths(export, src=_ANY_SOURCE, dst="the folder to create")
        _add_options(export, "export")

    batch = _add_command(parent, "batch", commands.batch, "export many steps of a run")
    _add_paths(batch, src="the run", dst="a path with {step} in it, or {step:06d} for leading zeros")
    _add_options(batch, "batch")

    summary = "check an export against its manifest, its source or known logits"
    verify = _add_command(parent, "verify", commands.verify, summary)
    _add_paths(verify, dst="the export")
    _add_options(verify, "verify")

    push = _add_command(parent, "push", commands.push, "verify an export, and upload it to the Hugging Face Hub")
    _add_paths(push, dst="the export")
    push.usage = "%(prog)s DST REPO_ID [options]"
    push.add_argument("repo_id", metavar="REPO_ID", help="the model's repository, such as org/model")
    _add_options(push, "push")

    back = _add_command(parent, "hf2orbax", commands.hf2orbax, "turn a Hugging Face model into an Orbax checkpoint")
    _add_paths(back, src="a folder with config.json and safetensors, or a Hub ID", dst="the folder to create")
    _add_options(back, "hf2orbax")

    summary = "list, show or draft mappings, which say which array is which tensor"
    mapping = parent.add_parser("mapping", help=summary, description=summary)
    _add_mapping_commands(mapping.add_subparsers(title="actions", metavar="ACTION", required=True))


def _add_mapping_commands(parent: Any) -> None:
    listing = _add_command(parent, "list", commands.list_mappings, "list the installed mappings")
    listing.add_argument("--quiet", action="store_true", help="makes no difference here")
    _add_json(listing)

    show = _add_command(parent, "show", commands.show_mapping, "print a mapping's YAML")
    show.add_argument("mapping", metavar="NAME|FILE", help="an installed mapping, or your own")
    show.add_argument("--resolved", action="store_true", help="merged with all that it extends")

    draft = _add_command(
        parent, "draft", commands.draft, "print a checkpoint's generic mapping, or the one that --like finds"
    )
    _add_paths(draft, src=_ANY_SOURCE)
    _add_options(draft, "draft")


def _add_command(parent: Any, name: str, run: Callable[..., int], summary: str) -> argparse.ArgumentParser:
    command: argparse.ArgumentParser = parent.add_parser(name, help=summary, description=summary)
    command.set_defaults(run=run)
    return command


def _add_paths(command: argparse.ArgumentParser, **summaries: str) -> None:
    # argparse's own line would name every option a second time.
    command.usage = f"%(prog)s {' '.join(summaries).upper()} [options]"
    for name, summary in summaries.items():
        action: Any = command.add_argument(name, metavar=name.upper(), help=summary)
        action.complete = _COMPLETE_PATH


def _add_json(group: Any) -> None:
    group.add_argument("--json", action="store_true", dest="as_json", help="print the result as JSON")


def _add_options(command: argparse.ArgumentParser, name: Command) -> None:
    """Adds them under their headings."""
    groups: dict[str, Any] = {}
    for keyword, declaration in taken_by(name).items():
        if declaration.group not in groups:
            groups[declaration.group] = command.add_argument_group(declaration.group)
        _add_option(groups[declaration.group], keyword, declaration)
    if name != "draft":  # A draft is YAML.
        _add_json(groups[DECLARATIONS["quiet"].group])


def _add_option(group: Any, keyword: str, declaration: Declaration) -> None:
    """The value stays text: the library parses it, so that a program gets the same checks."""
    if declaration.metavar is None:
        group.add_argument(flag(keyword), action="store_true", help=declaration.help)
        return
    action = group.add_argument(
        flag(keyword),
        action="append" if declaration.is_repeatable else "store",
        metavar=declaration.metavar,
        help=declaration.help,
    )
    if declaration.parse in (option_values.path, option_values.path_or_values, option_values.path_or_arrays):
        action.complete = _COMPLETE_PATH
