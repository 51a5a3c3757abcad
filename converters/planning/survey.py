"""Checks, from the storage's listing alone, that every chunk which a plan needs is there."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from converters.errors import SourceError
from converters.planning.planner import Planned
from converters.sources import Array
from converters.support.text import counted, fold_names, some
from converters.weights.selection import damaged


class ChunkListing(NamedTuple):
    # From an array's name to what is lost or short.
    problems: dict[str, str]
    # Of any chunks that will be read as zeros.
    notices: list[str]
    # The most memory that decoding one chunk takes.
    largest_stream: int


class Survey(NamedTuple):
    # With the listing's notices added to its plan.
    planned: Planned
    largest_stream: int


def survey(planned: Planned) -> Survey:
    """Raises SourceError with every problem, and the arrays that each one affects."""
    plan = planned.plan
    listing = list_chunks(planned.checkpoint.arrays[name] for name in plan.source_arrays)
    if listing.problems:
        raise _damaged(listing.problems)
    plan = replace(plan, notices=(*plan.notices, *listing.notices))
    return Survey(replace(planned, plan=plan), listing.largest_stream)


def list_chunks(arrays: Iterable[Array]) -> ChunkListing:
    problems: dict[str, str] = {}
    absent_chunks: dict[str, int] = {}
    largest_stream = 0
    for array in arrays:
        try:
            chunks = array.chunks()
        except SourceError as error:
            problems[array.name] = str(error)
            continue
        largest_stream = max([largest_stream, *(chunk.memory for chunk in chunks)])
        if absent := sum(chunk.implied for chunk in chunks):
            absent_chunks[array.name] = absent
    notices = [_read_as_zeros(absent_chunks)] if absent_chunks else []
    return ChunkListing(problems, notices, largest_stream)


def _damaged(problems: Mapping[str, str]) -> SourceError:
    """Says each problem once, since one lost file can affect many arrays."""
    names_by_problem = defaultdict(list)
    for name, problem in problems.items():
        names_by_problem[problem].append(name)
    return damaged(
        [f"{problem} (Needed for {some(fold_names(names), 2)}.)" for problem, names in names_by_problem.items()]
    )


def _read_as_zeros(absent_chunks: Mapping[str, int]) -> str:
    chunks = counted(sum(absent_chunks.values()), "chunk")
    return (
        f"Read as zeros: {chunks} absent from {some(fold_names(absent_chunks), 4)}. "
        "This format does not store all-zero chunks, so a lost one cannot be told from those."
    )
