"""`converters.plan`: what an export would write."""

from typing import Any

from converters.engine.memory_limit import MemoryLimit
from converters.planning.options import Options, PathLike
from converters.planning.plan import Plan
from converters.planning.planner import plan_source
from converters.planning.request import Request
from converters.planning.survey import survey


def plan(src: PathLike, dst: PathLike | None = None, **keywords: Any) -> Plan:
    """What convert would write, from metadata alone. Takes convert's arguments; `dst` makes no difference."""
    request = Request.of(Options.parse(keywords))
    with MemoryLimit(request.options.max_memory, request.options.workers).planning():
        return survey(plan_source(src, request)).planned.plan
