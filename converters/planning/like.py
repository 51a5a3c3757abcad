"""Applies --like: finds the mapping from the user's PyTorch module, after which an export is an ordinary one."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from converters import sources
from converters.engine.memory_limit import MemoryLimit
from converters.errors import SourceError, UsageError
from converters.planning import averaging
from converters.planning.locating import locate_source
from converters.planning.model_files import ModelFiles
from converters.planning.open_step import OpenStep
from converters.planning.options import Options, PathLike
from converters.planning.request import Request
from converters.planning.selecting import weights_of
from converters.planning.survey import list_chunks
from converters.sources import Found, Step
from converters.support import plugins

if TYPE_CHECKING:
    from converters.twin import finder as finding

# A batch looks through this many steps for the one that made the example, with a few tries for each.
_MOST_STEPS, _TRIES_FOR_EACH_STEP = 200, 12


@dataclass(frozen=True)
class Solution:
    twin: "finding.Twin"
    finder: "finding.Finder"
    found: "finding.Found"


def request_for(src: PathLike, options: Options, command: str | None = None, any_step: bool = False) -> Request:
    """The request, with the mapping found if --like is given. In a batch, the example may come from any step."""
    request = Request.of(options)
    if options.like is None:
        return request
    source = sources.find(locate_source(src, command, options.quiet), command)
    newest_first = [step for step in reversed(source.run.steps) if not step.fault()] if any_step else None
    solution = solve(source, options, newest_first)

    from converters.twin.trial import spec_of

    spec = spec_of(solution.found.document, f"found from {solution.twin.label}", solution.found.notices)
    # The module stays here, since a request may travel to other nodes.
    return replace(request, spec=spec, options=replace(options, like=None, example=None))


def solve(source: Found, options: Options, steps: Sequence[Step] | None = None) -> Solution:
    """`steps` are those that the example may come from, the likeliest first."""
    plugins.require("torch", "torch", "--like")
    from converters.twin import finder, loading

    if not steps:
        last = averaging.last_step(source, options).step
        # An example is seldom of the mean itself, but one of its steps shows the mapping as well.
        steps = averaging.window_of(source, last, options.average).steps[::-1] if options.average else [last]
    twin = finder.Twin.of(loading.build_twin(options.like), loading.label_of(options.like), options.example)
    for step in steps[:_MOST_STEPS] if twin.example and steps[1:] else ():
        with suppress(finder.NoMatch, SourceError):
            trying = _finder(twin, OpenStep.of(source, step, replace(options, average=None)), options)
            found = trying.find(options.tolerance, _TRIES_FOR_EACH_STEP)
            if options.average:
                return Solution(twin, _finder(twin, OpenStep.of(source, steps[0], options), options), found)
            return Solution(twin, trying, found)
    likeliest = _finder(twin, OpenStep.of(source, steps[0], options), options)
    return Solution(twin, likeliest, likeliest.find(options.tolerance))


def _finder(twin: "finding.Twin", step: OpenStep, options: Options) -> "finding.Finder":
    from converters.twin.finder import Finder

    if step.checkpoint.hugging_face_base:
        raise UsageError("--like needs the base as the training code saved it, and not as a Hugging Face folder.")
    selected = weights_of(step.checkpoint, Request(options, None, ModelFiles()))
    reading = list_chunks(weight.array for weight in selected.weights).reading
    # Made now, so that torch and the twin count as the caller's memory.
    memory_limit = MemoryLimit(options.max_memory, options.workers)
    budget = memory_limit.budget(reading, len(selected.weights), lambda _: None, step.checkpoint.folder.is_remote)
    return Finder(twin, selected, step.generic_mapping, budget)
