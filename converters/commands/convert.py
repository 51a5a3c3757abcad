"""`convert orbax2hf`, `convert tf2hf` and `converters.convert`: export one checkpoint."""

from contextlib import nullcontext
from typing import Any, NamedTuple

from converters import output
from converters.commands.export import Report, destination_of, export
from converters.engine.memory_limit import MemoryLimit
from converters.planning.options import Options, PathLike
from converters.planning.plan import Plan
from converters.planning.planner import plan_source
from converters.planning.request import Request
from converters.support.reporting import Reporter


class Conversion(NamedTuple):
    plan: Plan
    report: Report


def convert(src: PathLike, dst: PathLike, **keywords: Any) -> Report:
    """Exports one checkpoint. The keywords mirror the options of `convert orbax2hf`; quiet=False shows progress."""
    return convert_as(None, src, dst, Options.parse(keywords)).report


def convert_as(command: str | None, src: PathLike, dst: PathLike, options: Options) -> Conversion:
    """Exports one checkpoint. With a command, such as tf2hf, another command's format is refused."""
    request = Request.of(options)
    memory_limit = MemoryLimit(options.max_memory, options.workers)
    with memory_limit.planning():
        planned = plan_source(src, request, command)
    destination = destination_of(dst, planned.checkpoint, options)
    with nullcontext() if options.dry_run else output.holding(destination, wait=False):
        output.require_replaceable(destination, options.overwrite)
        report = export(planned, destination, options, memory_limit, Reporter(options.quiet))
    return Conversion(planned.plan, report)
