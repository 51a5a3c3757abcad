"""Finds the sources, mappings, layouts and writers that installed packages offer, and optional libraries."""

import shlex
import sys
from functools import cache
from importlib import import_module, metadata
from typing import Any, Literal

from converters.errors import UsageError

Stage = Literal["sources", "mappings", "layouts", "writers"]


@cache
def _entry_points() -> metadata.EntryPoints:
    found: Any = metadata.entry_points()
    # Python 3.11 groups them by default; scanning the packages once per group would slow every start.
    groups = [group for group in found.groups if group.startswith("ckpt_convert.")]
    return metadata.EntryPoints(point for group in groups for point in found.select(group=group))


def names(stage: Stage) -> list[str]:
    return sorted(_entry_points().select(group=f"ckpt_convert.{stage}").names)


def load(stage: Stage, name: str) -> Any:
    """Imports what an entry point names, such as a writer's class."""
    for point in _entry_points().select(group=f"ckpt_convert.{stage}", name=name):
        try:
            return point.load()
        except (ImportError, AttributeError) as error:
            package = point.dist.name if point.dist else point.value
            raise UsageError(
                f"The plugin {name} cannot be loaded from {point.value} ({error}). Mend or uninstall {package}."
            ) from error
    raise UsageError(f"There is no {stage.removesuffix('s')} called {name!r}. Choose from: {', '.join(names(stage))}.")


def require(module: str, extra: str, purpose: str) -> Any:
    """Imports a library that only an extra installs."""
    try:
        return import_module(module)
    except ImportError as error:
        # This very interpreter's pip finds ckpt-convert installed, wherever it came from, and adds only the extra.
        command = shlex.join([sys.executable, "-m", "pip", "install", f"ckpt-convert[{extra}]"])
        raise UsageError(f"{purpose} needs the [{extra}] extra ({error}). Install it with: {command}") from error
