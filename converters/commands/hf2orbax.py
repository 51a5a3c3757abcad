"""`convert hf2orbax`: streams a Hugging Face model into an Orbax checkpoint, through the engine of an export."""

import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from converters import engine, output
from converters.commands.export import Report
from converters.commands.weight_files import write_files
from converters.core.dtypes import Values
from converters.engine import non_finite
from converters.engine.memory_limit import MemoryLimit
from converters.errors import MappingError, UsageError
from converters.output import Destination, room
from converters.output.base import Contents
from converters.output.entries import non_finite_in
from converters.output.orbax.replacing import commit_records, require_replaceable
from converters.output.orbax.shards import BYTES_PER_ENCODER, PlainBytes, ShardStore
from converters.output.orbax.side_files import commit_files
from converters.planning.locating import locate_source
from converters.planning.options import Options, PathLike
from converters.planning.reversing import OrbaxPlan, plan_backwards
from converters.planning.survey import list_chunks
from converters.sources import Array
from converters.sources.base import ChunkReader
from converters.storage import Location, locate
from converters.support import machine
from converters.support.forks import require_usable_tensorstore
from converters.support.refusals import explaining_refusals
from converters.support.reporting import Reporter

# The share of --max-memory for the shards that are being encoded.
_ENCODING_SHARE = 0.25
# A shard is too small to be sent in many parts, so many shards are sent at once.
_UPLOADS_AT_ONCE = 16
_ELEMENTS_COMPARED_AT_ONCE = 1 << 20


class Outcome(NamedTuple):
    report: Report
    plan: OrbaxPlan


class _Written(NamedTuple):
    files: tuple[str, ...]
    findings: non_finite.Findings


def hf2orbax(src: PathLike, dst: PathLike, **keywords: Any) -> Report:
    """Runs `mapping` backwards. The keywords mirror the command's options."""
    return plan_and_write(src, dst, Options.parse(keywords, "hf2orbax")).report


@explaining_refusals()
def plan_and_write(src: PathLike, dst: PathLike, options: Options) -> Outcome:
    """Plans the checkpoint and, unless this is a dry run, writes and publishes it."""
    started = time.perf_counter()
    if options.mapping is None:
        raise UsageError("hf2orbax needs --mapping NAME, the mapping to run backwards. See `convert mapping list`.")
    reporter = Reporter(options.quiet)
    source = locate_source(src, is_quiet=options.quiet)
    memory_limit = MemoryLimit(options.max_memory, options.workers)
    with memory_limit.planning():
        plan = plan_backwards(source, options)
    destination = _destination(dst, source, plan, options)

    notices = list(plan.notices)
    encoders = _encoder_count(memory_limit, options)
    budget = memory_limit.budget(
        list_chunks(array for name, array in plan.stored.items() if name not in plan.left_out).reading,
        tensors=len(plan.shards),
        notify=notices.append,
        is_remote=source.is_remote or destination.location.is_remote,
        reserved=encoders * BYTES_PER_ENCODER,
    )
    reporter.notices(notices)

    if options.dry_run:
        require_replaceable(destination, plan.tree, options.overwrite)
        scratch = engine.scratch_bytes([shard.tensor for shard in plan.shards], plan.stored, budget)
        plan = replace(plan, scratch_space=scratch.at_once)
        written = _Written(files=(), findings={})
    else:
        with _holding(destination):
            written = _write(plan, destination, options, budget, encoders)
    if written.findings:
        notices.append(non_finite.notice(written.findings))
        reporter.notice(notices[-1])
    report = Report(
        destination=str(destination),
        step="0",
        mapping=plan.mapping,
        files=written.files,
        tensors=len(plan.grids),
        nbytes=plan.nbytes,
        tp=None,
        seconds=time.perf_counter() - started,
        left_out=dict(plan.left_out),
        notices=tuple(notices),
        non_finite=tuple(written.findings),
    )
    return Outcome(report, plan)


def _destination(dst: PathLike, source: Location, plan: OrbaxPlan, options: Options) -> Destination:
    target = locate(dst).resolved()
    scratch = room.scratch_folder(options.scratch, target)
    output.require_clear_of(source, source, target, scratch)
    contents = Contents(commit_records(plan.tree), _UPLOADS_AT_ONCE, is_resumed=False)
    return output.destination_at(target, not options.no_sync, scratch, contents)


def _encoder_count(memory_limit: MemoryLimit, options: Options) -> int:
    affordable = int(memory_limit.nbytes * _ENCODING_SHARE) // BYTES_PER_ENCODER
    return max(1, min(affordable, options.workers or machine.usable_cores()))


@contextmanager
def _holding(destination: Destination) -> Iterator[None]:
    """Holds a destination. A run that fails leaves nothing there, since no later one resumes it."""
    with destination.held(wait=False):
        try:
            yield
        except BaseException:
            destination.discard()
            raise


def _write(
    plan: OrbaxPlan, destination: Destination, options: Options, budget: engine.Budget, encoders: int
) -> _Written:
    require_replaceable(destination, plan.tree, options.overwrite)
    require_usable_tensorstore()
    _require_equal(plan.tied, plan.stored)
    # No earlier run has this key, so whatever a killed one left is cleared.
    destination.resume(key=uuid.uuid4().hex)
    store = ShardStore(plan.shards, plan.grids, plan.tree, destination, encoders)
    reporter = Reporter(options.quiet)
    entries = write_files(
        store.plain_files, plan.stored, PlainBytes(), store, destination.location, options, budget, reporter
    )
    store.describe_arrays()

    commit = commit_files(plan.tree)
    # This was checked at the start, but hours may have passed.
    earlier = require_replaceable(destination, plan.tree, options.overwrite)
    destination.publish(store.stored_names, commit, earlier)
    top_level = sorted({name.partition("/")[0] for name in [*store.stored_names, *commit]})
    return _Written(tuple(top_level), non_finite_in(entries.values()))


def _require_equal(tied: Mapping[str, str], stored: Mapping[str, Array]) -> None:
    """Only one of two tied tensors is kept, so they must be the same."""
    for copy, original in tied.items():
        pairs = zip(_pieces(stored[copy]), _pieces(stored[original]), strict=True)
        if stored[copy].shape != stored[original].shape or not all(np.array_equal(*pair) for pair in pairs):
            raise MappingError(
                f"config.json ties {copy} to {original}, but they differ. To keep both, --set "
                f"tie_word_embeddings=false; to keep only the second, --ignore {copy}."
            )


def _pieces(tensor: Array) -> Iterator[Values]:
    """A tensor's elements, a few at a time. In a safetensors file they are one chunk."""
    (chunk,) = tensor.chunks()
    with closing(ChunkReader(tensor, chunk)) as reader:
        for start in range(0, chunk.box.size, _ELEMENTS_COMPARED_AT_ONCE):
            piece = np.empty(min(_ELEMENTS_COMPARED_AT_ONCE, chunk.box.size - start), tensor.dtype)
            reader.fill(piece)
            yield piece
