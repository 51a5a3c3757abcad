"""The commands and their options."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import Any

from converters.support.text import printable
from converters.support.version import VERSION

_EXIT_STATUS = """\
exit status: 0 done, 1 a check or a batch step failed, 2 wrong usage, mapping or config,
3 source missing or damaged, 4 output cannot be written"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today could become ambiguous with the next option.
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> Any:
        self.exit(2, printable(f"error: {message}. See `{self.prog} --help`.\n"))


class _Completion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, _: Any, shell: str | Sequence[Any] | None, *__: Any) -> None:
        import shtab

        print(shtab.complete(parser, str(shell)))
        parser.exit()


def parser() -> argparse.ArgumentParser:
    name = "ckpt-convert" if os.path.basename(sys.argv[0]) == "ckpt-convert" else "convert"
    top = _Parser(
        prog=name,
        description="Convert JAX and TensorFlow checkpoints for PyTorch, exactly and in bounded memory.",
        epilog=_EXIT_STATUS,
    )
    top.add_argument("--version", action="version", version=f"ckpt-convert {VERSION}")
    top.add_argument(
        "--completion",
        action=_Completion,
        choices=("bash", "zsh", "tcsh"),
        default=argparse.SUPPRESS,
        help="print a shell completion script",
    )
    commands = top.add_subparsers(metavar="COMMAND", required=True)

    def command(name: str, run: str, summary: str, parent: Any = commands, **defaults: Any) -> argparse.ArgumentParser:
        sub: argparse.ArgumentParser = parent.add_parser(name, help=summary, description=summary)
        sub.set_defaults(run=run, **defaults)
        return sub

    for name, formats in (("orbax2hf", "an Orbax, Flax or T5X"), ("tf2hf", "a TensorFlow")):
        sub = command(name, "export", f"export {formats} checkpoint", command=name)
        _path(sub, "src", "a run, a step or a checkpoint; local, gs:// or s3://")
        _path(sub, "dst", "the folder to create")
        _export_options(sub, has_step=True)

    sub = command("inspect", "inspect", "list a checkpoint's steps, items and arrays")
    _path(sub, "src", "a run, a step or a checkpoint")
    _selection(sub)
    _printing(sub)

    mappings = commands.add_parser("mapping", help="list, show or draft mappings").add_subparsers(
        metavar="ACTION", required=True
    )
    _printing(command("list", "list_mappings", "list the installed mappings", mappings))
    sub = command("show", "show_mapping", "print a mapping's YAML", mappings)
    sub.add_argument("name", metavar="NAME")
    sub = command("draft", "draft_mapping", "print the generic mapping of a checkpoint as a file to edit", mappings)
    _path(sub, "src", "a run, a step or a checkpoint")
    _selection(sub)
    _ignore(sub)

    sub = command("verify", "verify", "check an export against its manifest, its source or known logits")
    _path(sub, "dst", "the export")
    _path(sub, "--source", "derive every tensor from this checkpoint again, and compare", "SRC")
    _path(sub, "--logits", "input_ids and logits from the training code; loads the model", "FILE.npz")
    sub.add_argument(
        "--tolerance", type=float, metavar="X", help="largest logit error over largest logit (default: by dtype)"
    )
    _resources(sub)
    _printing(sub)

    sub = command("batch", "batch", "export many steps of a run")
    _path(sub, "src", "the run")
    _path(sub, "dst", "a path with {step} in it")
    sub.add_argument(
        "--steps", default="all", help="all (default), last:N, A:B with both ends included, or a list such as 100,200"
    )
    sub.add_argument("--every", metavar="N", help="only the steps whose number is a multiple of N")
    sub.add_argument("--engine", choices=("local", "ray"), default="local", help="ray runs the steps as Ray tasks")
    _export_options(sub, has_step=False)

    sub = command("hf2orbax", "hf2orbax", "turn a Hugging Face folder into an Orbax checkpoint")
    _path(sub, "src", "a folder with config.json and safetensors")
    _path(sub, "dst", "the folder to create")
    _path(sub, "--mapping", "the mapping to run backwards", "NAME|FILE", required=True)
    _settings(sub)
    _ignore(sub)
    sub.add_argument("--overwrite", action="store_true", help="replace an earlier result of this command")
    _printing(sub)
    return top


def _path(sub: Any, name: str, summary: str, metavar: str | None = None, **settings: Any) -> None:
    action = sub.add_argument(name, metavar=metavar or name.upper(), help=summary, **settings)
    action.complete = {"bash": "_shtab_compgen_files", "zsh": "_files", "tcsh": "f"}


def _selection(sub: Any, has_step: bool = True) -> None:
    if has_step:
        sub.add_argument("--step", help="a step's number or a checkpoint's name (default: the latest finished)")
    sub.add_argument("--item", metavar="NAME", help="one of a step's trees (default: its only tree of weights)")


def _ignore(sub: Any) -> None:
    sub.add_argument("--ignore", action="append", metavar="GLOB", help="leave arrays out on purpose; repeatable")


def _settings(sub: Any) -> None:
    sub.add_argument("--set", action="append", metavar="KEY=VALUE", help="one config value; repeatable")
    sub.add_argument("--dtype", metavar="bf16|fp16|fp32", help="cast the floats (default: as stored)")


def _resources(sub: Any) -> None:
    sub.add_argument(
        "--max-memory", metavar="SIZE", help="peak memory of the process (default: 2GB, less in a small container)"
    )
    sub.add_argument("--workers", metavar="N", help="threads (default: the usable cores)")


def _printing(sub: Any) -> None:
    sub.add_argument("--json", action="store_true", dest="as_json", help="print the result as JSON")
    sub.add_argument("--quiet", action="store_true", help="print no progress, notices or summary")


def _export_options(sub: argparse.ArgumentParser, has_step: bool) -> None:
    group = sub.add_argument_group("what to export")
    _selection(group, has_step)
    group.add_argument("--ema", action="store_true", help="the moving-average weights")
    _ignore(group)
    _path(group, "--mapping", "see `convert mapping list` (default: detected)", "NAME|FILE")
    _path(group, "--config", "config.json; from a folder or the Hub, the tokenizer too", "FILE|FOLDER|HUB_ID")
    _settings(group)

    group = sub.add_argument_group("output")
    group.add_argument("--format", metavar="safetensors|pytorch", help="default: safetensors")
    group.add_argument("--max-shard-size", metavar="SIZE", help="default: 5GB")
    group.add_argument("--sha256", action="store_true", help="add a SHA256SUMS file")
    group.add_argument("--overwrite", action="store_true", help="replace an earlier export, once the new one is whole")
    group.add_argument("--no-sync", action="store_true", help="do not flush to disk before publishing")

    group = sub.add_argument_group("tensor parallelism")
    group.add_argument("--tp", metavar="N|auto", help="split for N ranks")
    group.add_argument("--tp-layout", metavar="dcp|vllm", help="the consumer (default: dcp)")
    group.add_argument("--gpu-memory", metavar="SIZE", help="for --tp auto: one GPU's memory")
    group.add_argument(
        "--tp-axis", metavar="NAME", help="the saved mesh axis to follow if the mapping names no splits (default: tp)"
    )

    group = sub.add_argument_group("running")
    _resources(group)
    group.add_argument("--dry-run", action="store_true", help="show the plan and write nothing")
    _printing(group)
