"""`converters.plan`: what an export would write."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from converters import engine
from converters.engine.memory_limit import MemoryLimit
from converters.errors import UsageError
from converters.output import room
from converters.planning.like import request_for
from converters.planning.options import Options, PathLike
from converters.planning.plan import Plan
from converters.planning.planner import plan_source
from converters.planning.survey import Survey, survey
from converters.storage import locate


def plan(src: PathLike, dst: PathLike | None = None, **keywords: Any) -> Plan:
    """What convert would write, from metadata alone. Takes convert's arguments; `dst` counts only as disk or bucket."""
    request = request_for(src, Options.parse(keywords))
    options = request.options
    memory_limit = MemoryLimit(options.max_memory, options.workers)
    with memory_limit.planning():
        surveyed = survey(plan_source(src, request))
    to_bucket = dst is not None and locate(dst).is_remote
    try:
        budget = budget_for(surveyed, memory_limit, to_bucket, lambda _: None)
    except UsageError as error:
        # The rest of the plan holds with any amount of memory.
        partial = surveyed.planned.plan
        return replace(partial, bytes_to_read=surveyed.bytes_to_read, notices=(*partial.notices, str(error)))
    return with_costs(surveyed, budget, to_bucket)


def budget_for(
    surveyed: Survey, memory_limit: MemoryLimit, to_bucket: bool, notify: Callable[[str], None]
) -> engine.Budget:
    planned = surveyed.planned
    is_remote = to_bucket or planned.checkpoint.is_remote
    tensors = planned.plan.tensors
    return memory_limit.budget(surveyed.reading, len(tensors), notify, is_remote, encodes=engine.encodes(tensors))


def with_costs(surveyed: Survey, budget: engine.Budget, to_bucket: bool) -> Plan:
    """The plan, with what it reads and what it puts in the scratch folder."""
    plan = surveyed.planned.plan
    scratch = engine.scratch_bytes(plan.tensors, surveyed.planned.checkpoint.arrays, budget)
    awaiting_upload = room.bytes_awaiting_upload(plan.files) if to_bucket else 0
    return replace(
        plan,
        bytes_to_read=surveyed.bytes_to_read,
        scratch_bytes=scratch.total + sum(surveyed.scratch_sizes),
        scratch_space=scratch.at_once + max(surveyed.scratch_sizes, default=0) + awaiting_upload,
    )
