"""Builds the twin from what --like names. This runs the user's own code, and only that option leads here."""

import importlib
import os
import runpy
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import torch

from converters.errors import UsageError, reason

_FORM = "--like takes FILE.py:NAME, where NAME is a class or function that gives the module without arguments"


def build_twin(like: object) -> torch.nn.Module:
    """`like` is FILE.py:NAME, PACKAGE.MODULE:NAME, a function or class, or the module itself."""
    if isinstance(like, torch.nn.Module):
        return like
    with running_users_code(f"Cannot build the twin {label_of(like)}"), torch.random.fork_rng(devices=[]):
        # A buffer that starts out random must be the same in every run, since it is written into the mapping.
        torch.manual_seed(0)
        built = _named_object(os.fspath(like)) if isinstance(like, str | os.PathLike) else like
        if callable(built) and not isinstance(built, torch.nn.Module):
            built = built()
    if not isinstance(built, torch.nn.Module):
        raise UsageError(f"{_FORM}. {label_of(like)} gives a {type(built).__name__}.")
    return built


def label_of(like: object) -> str:
    """A name for the twin that holds no folder, since the manifest records it."""
    if isinstance(like, str | os.PathLike):
        return os.path.basename(like)
    return str(getattr(like, "__name__", type(like).__name__))


def _named_object(text: str) -> Any:
    file, _, name = text.rpartition(":")
    if not file or not name.isidentifier():
        raise UsageError(f"{_FORM}, not {text!r}.")
    path = Path(os.path.expanduser(file))
    if path.is_file():
        # As under `python FILE.py`, the file can import those beside it, also later in its functions.
        if str(path.resolve().parent) not in sys.path:
            sys.path.insert(0, str(path.resolve().parent))
        names = runpy.run_path(str(path), run_name=path.stem.replace(".", "_") + "_twin")
    elif all(part.isidentifier() for part in file.split(".")) and path.suffix != ".py":
        names = vars(importlib.import_module(file))
    else:
        raise UsageError(f"There is no file {file}. {_FORM}.")
    if name not in names:
        offered = [key for key, value in names.items() if callable(value) and not key.startswith("_")]
        raise UsageError(f"{file} has no {name}. It has: {', '.join(offered[-12:])}.")
    return names[name]


@contextmanager
def running_users_code(failure: str) -> Iterator[None]:
    """Reports whatever the code raises in one line, and keeps its printing off stdout, which is for results."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(f"{failure}: {type(error).__name__}: {reason(error).rstrip('.')}.") from error
