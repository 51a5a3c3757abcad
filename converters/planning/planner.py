"""Takes one step through the stages up to a plan, without reading array data."""

import json
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import NamedTuple

from converters import sources
from converters.core import dtypes
from converters.derive.quantized import dequantized
from converters.errors import SourceError
from converters.mapping.resolve import generic_notices, model
from converters.mapping.resolve.claims import MappingClaims
from converters.mapping.resolve.config import Settings
from converters.mapping.resolve.detection import detect
from converters.mapping.resolve.matching import Matching, match
from converters.output.origin import Origin, SourceRecord, TensorParallel
from converters.planning import averaging, checks, hugging_face, identity, model_files
from converters.planning.locating import locate_source
from converters.planning.model_files import ModelFiles
from converters.planning.options import Options, PathLike
from converters.planning.plan import Plan
from converters.planning.request import Request
from converters.planning.splitting import lay_out
from converters.sources import Checkpoint, Found, Step
from converters.storage import Location
from converters.support import plugins
from converters.weights import selection
from converters.weights.replicas import Replicas
from converters.weights.selection import Selection
from converters.writers import Writer


@dataclass(frozen=True)
class OpenStep:
    """One step of a run, with the item that the options choose opened."""

    checkpoint: Checkpoint
    record: SourceRecord
    # The mapping to use when no family is near.
    generic_mapping: str
    # Where the user said that the run is.
    source: Location

    @classmethod
    def of(cls, found: Found, step: Step, options: Options, averaged: Sequence[str] = ()) -> "OpenStep":
        """With --average, the mean that ends at the step. `averaged` names the steps of a mean that was recorded."""
        window = averaging.Window.named(found, averaged) if averaged else None
        if window is None and options.average:
            window = averaging.window_of(found, step, options.average)
        checkpoint = averaging.open_mean(window, options) if window else step.open(options.item, options.ema)
        if not checkpoint.arrays:
            raise SourceError(f"{checkpoint.folder} holds no arrays, so there are no weights to export.")
        names = tuple(each.name for each in window.steps) if window else ()
        record = SourceRecord(step.name, checkpoint.item, checkpoint.fingerprint(), names)
        return cls(checkpoint, record, found.generic_mapping(checkpoint), found.location)


class Matched(NamedTuple):
    selection: Selection
    matching: Matching
    notices: list[str]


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
    # Set if pmap's axis was dropped, as it is from the arrays of `checkpoint`.
    replicas: Replicas | None = None

    @property
    def resume_key(self) -> str:
        """A killed export's shards are used again only under the same key. Another version may write other bytes."""
        return f"{self.origin.tool.version} {self.origin.recipe}"

    def require_unchanged(self) -> None:
        """A trainer may save over a checkpoint while it is read, which would mix the two."""
        if self.checkpoint.fingerprint() != self.origin.source.fingerprint:
            others = ", or a step that is averaged with it," if self.checkpoint.averaged_with else ""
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
    """Runs the stages in order: weights, mapping, layout. `notices` are those of choosing the step."""
    options, checkpoint = request.options, step.checkpoint
    writer: Writer = plugins.load("writers", options.format)()

    matched = match_weights(step, request)
    spec, replicas = matched.matching.spec, matched.selection.replicas
    if replicas:
        checkpoint = replace(checkpoint, arrays=replicas.first(checkpoint.arrays))
    computed = {weight.array.name: weight.array for weight in matched.selection.weights if weight.array.is_computed}
    given = request.files_for(spec, checkpoint)
    dtype = dtypes.parse(options.dtype) if options.dtype else None
    is_named = request.spec is not None
    settings = Settings(given.config, options.set, request.purpose, given.tokenizer)
    built = model.build(matched.matching, matched.selection, settings, dtype, is_named)
    if computed or built.constant_arrays:
        checkpoint = replace(checkpoint, arrays={**checkpoint.arrays, **computed, **built.constant_arrays})
    of_generic_mapping = _notices_of_generic_mapping(step, matched, given)
    checks.require_writable(built.tensors, writer, options.format)

    laid_out = lay_out(built, checkpoint, writer, options)
    checks.require_free_names(given.files, [*(file.name for file in laid_out.files), *laid_out.index])
    small_files = given.files | laid_out.index
    if built.config:
        small_files[model_files.CONFIG] = json.dumps(built.config, indent=2, sort_keys=True).encode() + b"\n"

    # A caller may edit the plan, so it gets copies of what a cached mapping or a layout may still hold.
    plan = Plan(
        step=step.record.step,
        item=checkpoint.item,
        mapping=spec.name,
        config=deepcopy(built.config),
        files=tuple(replace(file, metadata=dict(file.metadata)) for file in laid_out.files),
        tp=laid_out.ranks,
        left_out=dict(built.left_out),
        notices=(*notices, *matched.notices, *given.notices, *built.notices, *of_generic_mapping, *laid_out.notices),
        derivations=tuple(built.derivations),
        ties=built.ties,
        config_origins=dict(built.config_origins),
    )
    split = TensorParallel(laid_out.ranks, options.tp_layout) if laid_out.ranks else TensorParallel(1, None)
    origin = identity.origin_of(step.record, request, spec, given, split, small_files)
    return Planned(plan, checkpoint, writer, small_files, origin, step.source, replicas)


def match_weights(step: OpenStep, request: Request) -> Matched:
    """Picks out the weights, and finds each one's rule in the user's mapping or in the one that is detected."""
    options, spec = request.options, request.spec
    as_stored = step.checkpoint.is_hugging_face or (spec is not None and spec.as_stored)
    selected = selection.select(step.checkpoint, options.ema, options.ignore, as_stored)
    if request.dequantizes and not as_stored:
        selected = dequantized(selected, MappingClaims(spec, selected.weights) if spec else None)
    notices = [*step.checkpoint.notices, *selected.notices]
    if step.checkpoint.is_hugging_face:
        hugging_face.require_quantization_kept(step.checkpoint, request.model_files, options)
    if step.checkpoint.is_hugging_face and spec is None:
        published = hugging_face.model_of(step.checkpoint, request.model_files, options)
        return Matched(selected, match(published.spec, selected), [*notices, *published.notices])
    if spec:
        return Matched(selected, match(spec, selected), notices)
    matching, notice = detect(selected, step.generic_mapping)
    return Matched(selected, matching, [*notices, notice])


def _notices_of_generic_mapping(step: OpenStep, matched: Matched, given: ModelFiles) -> list[str]:
    """What `flax` or `tensorflow` leaves for the user to do. Empty for any other mapping."""
    spec = matched.matching.spec
    if not generic_notices.is_generic_mapping(spec):
        return []
    notices = list(generic_notices.notices(spec, matched.selection.weights))
    folders = [step.checkpoint.folder, step.source, step.source.parent]
    if not given.config and (folder := model_files.first_with_config(folders)):
        notices.append(
            f"{folder / model_files.CONFIG} lies beside the checkpoint, and is not used. "
            f"If it is this model's config for transformers, give --config {folder}."
        )
    return notices
