"""`convert export`, `orbax2hf`, `tf2hf` and `converters.convert`: export one checkpoint."""

import time
from contextlib import nullcontext
from typing import Any

from converters import output, sources
from converters.commands.export import Conversion, Report, destination_of, export
from converters.commands.skipping import notices_of_skipped
from converters.engine.memory_limit import MemoryLimit
from converters.output import Destination
from converters.output.manifest import Manifest
from converters.planning import averaging
from converters.planning.existing import freshness
from converters.planning.like import request_for
from converters.planning.locating import locate_source
from converters.planning.open_step import OpenStep
from converters.planning.options import Options, PathLike
from converters.planning.planner import make_plan
from converters.support.refusals import explaining_refusals
from converters.support.reporting import Reporter


def convert(src: PathLike, dst: PathLike, **keywords: Any) -> Report:
    """Exports one checkpoint. The keywords mirror the options of `convert export`; quiet=False shows progress."""
    with explaining_refusals():
        return convert_as(None, src, dst, Options.parse(keywords)).report


def convert_as(command: str | None, src: PathLike, dst: PathLike, options: Options) -> Conversion:
    """Exports one checkpoint. With a command, such as tf2hf, another command's format is refused."""
    started = time.perf_counter()
    request = request_for(src, options, command)
    options = request.options
    source = locate_source(src, command, options.quiet)
    memory_limit = MemoryLimit(options.max_memory, options.workers)
    with memory_limit.planning():
        found = sources.find(source, command)
        chosen, notices = averaging.last_step(found, options)
        step = OpenStep.of(found, chosen, options)
        destination = destination_of(dst, step.checkpoint, options)
        if options.skip_existing and (earlier := freshness.export_of_same_inputs(destination.location, step, request)):
            return _skipped(earlier, destination, options, started)
        planned = make_plan(step, request, notices)
    if options.skip_existing and (earlier := freshness.export_of_same_outcome(destination.location, planned)):
        return _skipped(earlier, destination, options, started)
    with nullcontext() if options.dry_run else output.holding(destination, wait=False):
        output.require_replaceable(destination, options.overwrite)
        return export(planned, destination, options, memory_limit, Reporter(options.quiet))


def _skipped(earlier: Manifest, destination: Destination, options: Options, started: float) -> Conversion:
    notices = notices_of_skipped(earlier, destination.location, options)
    Reporter(options.quiet).notices(notices)
    tensors = [tensor for file in earlier.files.values() for tensor in file.tensors.values()]
    report = Report(
        destination=str(destination),
        step=earlier.step,
        mapping=earlier.origin.mapping.name,
        files=tuple(sorted(earlier.names)),
        tensors=len(tensors),
        nbytes=sum(tensor.nbytes for tensor in tensors),
        tp=len(earlier.ranks) or None,
        seconds=time.perf_counter() - started,
        left_out=earlier.left_out,
        notices=notices,
        non_finite=tuple(earlier.non_finite),
        skipped=True,
    )
    return Conversion(report)
