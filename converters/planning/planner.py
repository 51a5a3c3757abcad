"""Takes one step through the stages up to a plan, without reading array data."""

import json
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace

from converters import sources
from converters.errors import SourceError
from converters.layouts import peft
from converters.mapping.resolve.model import Model
from converters.output.origin import Origin, TensorParallel
from converters.planning import averaging, identity, model_files
from converters.planning.arranging import checks, fp8
from converters.planning.arranging.gguf import lay_out_gguf
from converters.planning.arranging.splitting import LaidOut, lay_out, lay_out_adapter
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
from converters.writers.gguf import Gguf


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
    model = built.model
    if options.quantize == "fp8":
        model = fp8.quantized(model)
    checkpoint = replace(step.checkpoint, arrays=built.arrays)
    model_config: Mapping[str, object] | None
    if isinstance(writer, Gguf):
        # The config and the tokenizer are inside, so no file goes beside it.
        model, laid_out = lay_out_gguf(model, built.given.files, writer, request)
        small_files, model_config = {}, model.config
    else:
        checks.require_writable(model.tensors, writer, options.format)
        if built.adapter:
            laid_out, model_config = lay_out_adapter(model, writer, options), built.adapter.model_config
        else:
            laid_out, model_config = lay_out(model, checkpoint, writer, options, request.purpose), None
        small_files = _small_files(built, model, laid_out)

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


def _small_files(built: Built, model: Model, laid_out: LaidOut) -> dict[str, bytes]:
    """The files that go beside the weights."""
    checks.require_free_names(built.given.files, [*(file.name for file in laid_out.files), *laid_out.index])
    files = built.given.files | laid_out.index
    if built.adapter:
        files[peft.CONFIG] = built.adapter.config
    if model.config:
        files[model_files.CONFIG] = json.dumps(model.config, indent=2, sort_keys=True).encode() + b"\n"
    return files


def build(step: OpenStep, request: Request) -> Built:
    """The stages up to the tensors of the whole model, or of its adapter."""
    if request.options.lora == "adapter":
        return build_adapter(step, request)
    if base := step.checkpoint.hugging_face_base:
        return merge_into_base(step, base, request)
    return build_model(step, request)
