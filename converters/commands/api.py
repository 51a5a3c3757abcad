"""The library's calls for one checkpoint."""

from collections.abc import Mapping
from contextlib import nullcontext
from types import MappingProxyType
from typing import Unpack

from converters import output, sources
from converters.commands.export import Report, export
from converters.engine.memory_limit import MemoryLimit
from converters.planning.options import Keywords, PathLike
from converters.planning.plan import Plan
from converters.planning.planner import Planned, Request, make_plan, survey
from converters.sources import Array
from converters.storage import locate
from converters.support.reporting import Reporter
from converters.weights.selection import damaged


def convert(src: PathLike, dst: PathLike, **options: Unpack[Keywords]) -> Report:
    """Exports one checkpoint. The keywords mirror the options of `convert orbax2hf`; quiet=False shows progress."""
    return convert_as(None, src, dst, options)[1]


def convert_as(command: str | None, src: PathLike, dst: PathLike, keywords: Keywords) -> tuple[Plan, Report]:
    request = Request.of(keywords)
    options = request.options
    memory_limit = MemoryLimit(options.max_memory, options.workers)
    planned = _plan(command, src, request)
    destination = output.destination(dst, planned.checkpoint, syncs=not options.no_sync)
    with nullcontext() if options.dry_run else destination.held(wait=False):
        output.require_replaceable(destination, options.overwrite)
        return planned.plan, export(planned, destination, options, memory_limit, Reporter(options.quiet))


def plan(src: PathLike, dst: PathLike | None = None, **options: Unpack[Keywords]) -> Plan:
    """What convert would write, from metadata alone. Takes convert's arguments; `dst` makes no difference."""
    return survey(_plan(None, src, Request.of(options)))[0].plan


def _plan(command: str | None, src: PathLike, request: Request) -> Planned:
    found = sources.find(locate(src), command)
    step, notices = found.step(request.options.step)
    return make_plan(found, step, request, notices)


def open_checkpoint(src: PathLike, *, step: int | str | None = None, item: str | None = None) -> Mapping[str, Array]:
    """A checkpoint's arrays by their stored names. Each has .shape, .dtype, .sharding and .read()."""
    arrays = sources.find(locate(src)).step(step)[0].open(item, False).arrays
    if problems := [array.damage for array in arrays.values() if array.damage]:
        raise damaged(problems)
    return MappingProxyType(arrays)
