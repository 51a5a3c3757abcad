"""Checks, from the storage's listing alone, that every chunk which a plan needs is there."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from converters.errors import SourceError
from converters.planning.planner import Planned
from converters.support.text import counted, fold_names, some
from converters.weights.selection import damaged


class Survey(NamedTuple):
    # With a notice of any chunks that will be read as zeros.
    planned: Planned
    # The most memory that decoding one chunk takes.
    largest_stream: int


def survey(planned: Planned) -> Survey:
    """Raises SourceError with every problem, and the arrays that each one affects."""
    arrays_by_problem: dict[str, list[str]] = defaultdict(list)
    absent_chunks: dict[str, int] = {}
    largest_stream = 0
    for name in planned.plan.source_arrays:
        try:
            chunks = planned.checkpoint.arrays[name].chunks()
        except SourceError as error:
            arrays_by_problem[str(error)].append(name)
            continue
        largest_stream = max([largest_stream, *(chunk.memory for chunk in chunks)])
        if absent := sum(chunk.implied for chunk in chunks):
            absent_chunks[name] = absent
    if arrays_by_problem:
        raise damaged(
            [f"{problem} (Needed for {some(fold_names(names), 2)}.)" for problem, names in arrays_by_problem.items()]
        )
    if absent_chunks:
        notices = (*planned.plan.notices, _read_as_zeros(absent_chunks))
        planned = replace(planned, plan=replace(planned.plan, notices=notices))
    return Survey(planned, largest_stream)


def _read_as_zeros(absent_chunks: Mapping[str, int]) -> str:
    chunks = counted(sum(absent_chunks.values()), "chunk")
    return (
        f"Read as zeros: {chunks} absent from {some(fold_names(absent_chunks), 4)}. "
        "This format does not store all-zero chunks, so a lost one cannot be told from those."
    )
