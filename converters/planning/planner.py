"""Takes one step through the stages up to a plan, without reading array data."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace

from converters import sources
from converters.errors import SourceError
from converters.output.origin import Origin, TensorParallel
from converters.planning import averaging, identity
from converters.planning.arranging import arrange
from converters.planning.building import Built, build_model
from converters.planning.locating import locate_source
from converters.planning.lora.adapter import build_adapter
from converters.planning.lora.hugging_face import merge_into_base
from converters.planning.open_step import OpenStep
from converters.planning.options import PathLike
from converters.planning.plan import Plan
from converters.planning.request import Request
from converters.sources import Checkpoint
from converters.storage import Location
from converters.support import plugins
from converters.writers import Writer


@dataclass(frozen=True)
class Planned:
    """A plan, and what is needed to carry it out."""

    plan: Plan
    checkpoint: Checkpoint
    writer: Writer
    # Files that are written whole, in the order in which to publish them.
    small_files: dict[str, bytes]
    origin: Origin
    # Where the user said that the run is.
    source: Location
    # Set if the arrays of `checkpoint` are not simply the stored ones. Another node gets them by building this again.
    request: Request | None

    @property
    def resume_key(self) -> str:
        """A killed export's shards are used again only under the same key. Another version may write other bytes."""
        return f"{self.origin.tool.version} {self.origin.recipe}"

    def require_unchanged(self) -> None:
        """A trainer may save over a checkpoint while it is read, which would mix the two."""
        if self.checkpoint.fingerprint() != self.origin.source.fingerprint:
            others = ", or one that is read with it," if self.checkpoint.read_with else ""
            raise SourceError(
                f"The checkpoint in {self.checkpoint.folder}{others} changed while it was read. Export it again.",
                is_permanent=True,
            )


def plan_source(src: PathLike, request: Request, command: str | None = None) -> Planned:
    """Plans the step of `src` that the options choose. With a command, another command's format is refused."""
    found = sources.find(locate_source(src, command), command)
    step, notices = averaging.last_step(found, request.options)
    return make_plan(OpenStep.of(found, step, request.options), request, notices)


def make_plan(step: OpenStep, request: Request, notices: Sequence[str] = ()) -> Planned:
    """Runs the stages in order: weights, derive, mapping, layout. `notices` are those of choosing the step."""
    request = request.for_checkpoint(step.checkpoint)
    options = request.options
    writer: Writer = plugins.load("writers", options.format)()
    built = build(step, request)
    checkpoint = replace(step.checkpoint, arrays=built.arrays)
    model, laid_out, small_files, model_config = arrange(built, checkpoint, writer, request)

    # A caller may edit the plan, so it gets copies of what a cached mapping or a layout may still hold.
    plan = Plan(
        step=step.record.step,
        item=checkpoint.item,
        mapping=built.spec.name,
        config=deepcopy(model.config),
        files=tuple(replace(file, metadata=dict(file.metadata)) for file in laid_out.files),
        tp=laid_out.ranks,
        left_out=dict(model.left_out),
        notices=(*notices, *(request.run.notices if request.run else ()), *built.notices, *laid_out.notices),
        derivations=tuple(model.derivations),
        ties=model.ties,
        config_origins=dict(model.config_origins),
        metadata=dict(laid_out.metadata),
    )
    split = TensorParallel(laid_out.ranks, options.tp_layout) if laid_out.ranks else TensorParallel(1, None)
    headers = {file.name: file.header for file in laid_out.files if file.header}
    origin = identity.origin_of(step, request, built, split, small_files | headers, model_config)
    stored = step.checkpoint.arrays
    reads_as_stored = all(stored.get(name) is array for name, array in built.arrays.items())
    return Planned(plan, checkpoint, writer, small_files, origin, step.source, None if reads_as_stored else request)


def build(step: OpenStep, request: Request) -> Built:
    """The stages up to the tensors of the whole model, or of its adapter."""
    if request.options.lora == "adapter":
        return build_adapter(step, request)
    if base := step.checkpoint.hugging_face_base:
        return merge_into_base(step, base, request)
    return build_model(step, request)
