"""Opens what --base names, and records it without giving away a path on the user's machine."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from converters import sources
from converters.errors import SourceError, UsageError
from converters.output import manifest
from converters.output.origin import BaseRecord, Origin
from converters.planning.locating import is_a_hub_id, locate_source
from converters.planning.options import PathLike
from converters.sources import Checkpoint
from converters.sources.base import SeveralItems, digest
from converters.storage import Local, Location


class WithBase(NamedTuple):
    checkpoint: Checkpoint
    record: BaseRecord


def with_base(checkpoint: Checkpoint, source: Location, given: PathLike, is_quiet: bool) -> WithBase:
    """The checkpoint, with the base's latest step attached and part of its fingerprint."""
    try:
        found = sources.find(locate_source(given, is_quiet=is_quiet))
        step, notices = found.step(None)
        base = step.open(None, False)
    except SeveralItems as error:
        raise UsageError(f"--base has the trees {', '.join(error.items)}. Give the folder of one of them.") from error
    except (SourceError, UsageError) as error:
        raise type(error)(f"--base: {error}") from error
    if len(found.run.steps) > 1:
        notices.append(f"The base is step {step.name}, the latest. For another, give that step's folder as --base.")
    merge = _earlier_merge(base)
    merged_factors = merge.base.factors if merge and merge.base else ()
    fingerprint = checkpoint.fingerprint()
    if fingerprint in merged_factors:
        raise UsageError(
            f"--base has these LoRA factors merged in already, as its {manifest.NAME} shows, so they would count "
            "twice. Give the model that was tuned."
        )
    if merge:
        notices.append(
            f"--base has LoRA factors merged in already, from step {merge.source.step}. That is right only if this "
            "run started from the merged model. If that step is of this same run, the update counts TWICE."
        )
    both = replace(
        checkpoint,
        base=base,
        fingerprint=lambda: digest([checkpoint.fingerprint(), base.fingerprint()]),
        notices=(*checkpoint.notices, *notices, *(f"--base: {notice}" for notice in base.notices)),
    )
    factors = (*merged_factors, fingerprint)
    if isinstance(given, str) and is_a_hub_id(given):
        return WithBase(both, BaseRecord(hub_id=given, factors=factors))
    step_folder = base.own_folder if len(found.run.steps) > 1 else None
    return WithBase(both, BaseRecord(path=_path_between(source, step_folder or found.location), factors=factors))


def _earlier_merge(base: Checkpoint) -> Origin | None:
    """Where the base came from, if it is an export that --lora merge wrote."""
    try:
        origin = manifest.read(base.folder).origin
    except (SourceError, UsageError):
        return None  # Most bases have no manifest, and another program may write a file of that name.
    return origin if origin.options.get("lora") == "merge" else None


def recorded_base(record: BaseRecord, source: Location, export: Location) -> str:
    """Where an export's base lies now, if it has kept its place beside the source.

    The manifest may be a stranger's. So its path is followed only if an export could have recorded it, and never
    into the export, which would then vouch for itself.
    """
    if record.path and isinstance(source, Local):
        path = os.path.normpath(source.resolved().path / record.path)
        if os.path.exists(path):
            base = Local(Path(path))
            is_in_export = isinstance(export, Local) and base.resolved().path.is_relative_to(export.resolved().path)
            if _path_between(source, base) == record.path and not is_in_export:
                return path
    raise UsageError(f"The export was made with a base, which is needed too. Give --base {record.hub_id or 'SRC'}.")


def _path_between(source: Location, base: Location) -> str | None:
    """None if they share so little that the way from one to the other would spell out an absolute path."""
    if not isinstance(source, Local) or not isinstance(base, Local):
        return None
    start, end = source.resolved().path, base.resolved().path
    shared = os.path.commonpath([start, end])
    is_near_the_root = shared.count(os.sep) < 2
    return None if is_near_the_root else os.path.relpath(end, start)
