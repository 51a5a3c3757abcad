"""Takes one step through the stages up to a plan, without reading array data."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from converters.core import dtypes
from converters.core.tensors import Tensor
from converters.errors import MappingError, SourceError, UsageError
from converters.layouts.shards import unsplit
from converters.mapping.language import catalog
from converters.mapping.language.spec import Spec
from converters.mapping.resolve import model
from converters.mapping.resolve.detection import detect
from converters.mapping.resolve.matching import match
from converters.output import manifest
from converters.planning import model_files
from converters.planning.model_files import ModelFiles
from converters.planning.options import Keywords, Options
from converters.planning.plan import Plan
from converters.planning.splitting import split
from converters.sources import Checkpoint, Found, Step
from converters.support import plugins
from converters.support.text import counted, fold, fold_names, some
from converters.support.version import VERSION
from converters.weights import selection
from converters.writers import Writer


@dataclass(frozen=True)
class Request:
    """The options, with the files that they name already read. One serves all the steps of a batch."""

    options: Options
    spec: Spec | None
    model_files: ModelFiles

    @classmethod
    def of(cls, keywords: Keywords) -> "Request":
        options = Options.parse(keywords)
        spec = None if options.mapping is None else catalog.load(options.mapping)
        return cls(options, spec, model_files.load(options.config))


@dataclass(frozen=True)
class Planned:
    """A plan, and what is needed to carry it out."""

    plan: Plan
    checkpoint: Checkpoint
    writer: Writer
    # Files that are written whole, in the order in which to publish them.
    small_files: dict[str, bytes]
    # What the manifest says about the export's origin.
    origin: dict[str, Any]

    @cached_property
    def recipe(self) -> str:
        """Equal for two exports if they have the same source, mapping, options and config."""
        digests = {name: hashlib.sha256(data).hexdigest() for name, data in self.small_files.items()}
        origin = self.origin | {"tool": None, "options": self.origin["options"] | {"set": None}}
        return hashlib.sha256(json.dumps([origin, digests], sort_keys=True).encode()).hexdigest()

    def require_unchanged(self) -> None:
        """A trainer may save over a checkpoint while it is read, which would mix the two."""
        if self.checkpoint.fingerprint() != self.origin["source"]["fingerprint"]:
            raise SourceError(f"The checkpoint in {self.checkpoint.folder} changed while it was read. Export it again.")


def make_plan(found: Found, step: Step, request: Request, notices: Sequence[str] = ()) -> Planned:
    options = request.options
    writer: Writer = plugins.load("writers", options.format)()
    checkpoint = step.open(options.item, options.ema)
    if not checkpoint.arrays:
        raise SourceError(f"{checkpoint.folder} holds no arrays, so there are no weights to export.")
    as_stored = bool(request.spec and request.spec.document.get("as_stored"))
    selected = selection.select(checkpoint, options.ema, options.ignore, as_stored)
    notices = [*notices, *checkpoint.notices, *selected.notices]
    if request.spec:
        matching = match(request.spec, selected)
    else:
        matching, notice = detect(selected, found.source.generic_mapping)
        notices.append(notice)
    spec = matching.spec
    given = model_files.with_those_beside(request.model_files, checkpoint.folder, spec.section("beside"))
    dtype = dtypes.parse(options.dtype) if options.dtype else None
    built = model.build(matching, selected, given.config, options.overrides, dtype, is_named=bool(request.spec))
    _check_writable(built.tensors, writer, options)

    ranks, files, split_notices = split(built, checkpoint, writer, options)
    index: dict[str, bytes] = {}
    if not ranks:
        files, index = unsplit(built.tensors, writer, options.max_shard_size)
    config = _with_dtype(built.config, built.tensors)
    small_files = given.files | index
    if config:
        small_files[model_files.CONFIG] = json.dumps(config, indent=2, sort_keys=True).encode() + b"\n"
    if clash := given.files.keys() & {*(file.name for file in files), *index, model_files.CONFIG, *manifest.OWN_FILES}:
        raise MappingError(f"The mapping copies a file to {min(clash)}, a name that the export itself needs.")
    notices += [*given.notices, *built.notices, *split_notices]
    plan = Plan(step.name, checkpoint.item, spec.name, config, tuple(files), ranks, built.left_out, tuple(notices))
    return Planned(plan, checkpoint, writer, small_files, _origin(step, checkpoint, spec, options, ranks))


def _check_writable(tensors: Sequence[Tensor], writer: Writer, options: Options) -> None:
    if not tensors:
        raise UsageError(
            "No weights are left to export. `--mapping raw` takes every array; `convert inspect` lists them."
        )
    unwritable = [tensor for tensor in tensors if dtypes.name(tensor.dtype) not in writer.dtypes]
    if groups := fold(unwritable, lambda tensor: tensor.name, lambda tensor: tensor.dtype):
        raise UsageError(
            f"The {options.format} format has no dtype for these. Leave them out with --ignore, or try another "
            "--format; converters.open_checkpoint reads them all.",
            [f"{label} is {dtypes.name(group[0].dtype)}" for label, group in groups],
        )
    for tensor in tensors:
        if tensor.name.encode(errors="replace").decode() != tensor.name:
            raise UsageError(f"The name {tensor.name} is not valid Unicode. Rename it in a mapping, or --ignore it.")


def _with_dtype(config: dict[str, Any], tensors: Sequence[Tensor]) -> dict[str, Any]:
    sizes = Counter[str]()
    for tensor in tensors:
        if config and dtypes.is_castable(tensor.dtype):
            sizes[dtypes.name(tensor.dtype)] += tensor.nbytes // tensor.dtype.itemsize
    # transformers 5 reads the first key, and most of 4 the second.
    return config | {key: name for name, _ in sizes.most_common(1) for key in ("dtype", "torch_dtype")}


def _origin(step: Step, checkpoint: Checkpoint, spec: Spec, options: Options, ranks: int | None) -> dict[str, Any]:
    recorded = ("dtype", "format", "max_shard_size", "ema", "tp_axis", "sha256")
    return {
        "tool": {"name": "ckpt-convert", "version": VERSION},
        "source": {"step": step.name, "item": checkpoint.item, "fingerprint": checkpoint.fingerprint()},
        # A user's own mapping is kept whole, so that `verify --source` needs no other file.
        "mapping": {"name": spec.name, "sha256": spec.digest}
        | ({} if spec.is_installed else {"content": spec.document}),
        "options": {name: getattr(options, name) for name in recorded}
        | {"ignore": list(options.ignore), "set": sorted(options.overrides)},
        "tensor_parallel": {"size": ranks or 1, "layout": options.tp_layout if ranks else None},
    }


def survey(planned: Planned) -> tuple[Planned, int]:
    """Checks that every chunk is there. Also gives the most memory that decoding one of them takes."""
    affected, implied, largest = dict[str, list[str]](), dict[str, int](), 0
    for name in {move.array: None for tensor in planned.plan.tensors for move in tensor.moves}:
        try:
            chunks = planned.checkpoint.arrays[name].chunks()
        except SourceError as error:
            affected.setdefault(str(error), []).append(name)
            continue
        largest = max(largest, *(chunk.memory for chunk in chunks))
        if count := sum(chunk.implied for chunk in chunks):
            implied[name] = count
    if affected:
        raise selection.damaged(
            [f"{problem} (Needed for {some(fold_names(names), 2)}.)" for problem, names in affected.items()]
        )
    if implied:
        notice = (
            f"Read as zeros: {counted(sum(implied.values()), 'chunk')} absent from {some(fold_names(implied), 4)}. "
            "This format does not store all-zero chunks, so a lost one cannot be told from those."
        )
        planned = replace(planned, plan=replace(planned.plan, notices=(*planned.plan.notices, notice)))
    return planned, largest
