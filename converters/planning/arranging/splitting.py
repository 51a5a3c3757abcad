"""Lays a model's tensors out in files: whole, or split as --tp says."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from converters.core.tensors import File, Tensor
from converters.errors import UsageError
from converters.layouts import Layout, peft, sizing
from converters.layouts.ranks import Uncut
from converters.layouts.shards import unsplit
from converters.mapping.resolve.config import Purpose
from converters.mapping.resolve.layout_rules import needs_of
from converters.mapping.resolve.model import Model
from converters.planning.arranging import vllm_classes
from converters.planning.options import Options
from converters.sources import Checkpoint
from converters.support import limits, memory, plugins
from converters.support.text import size_text
from converters.writers import Writer

# The rest of a GPU is for activations, the KV cache and the runtime.
_WEIGHTS_SHARE = 0.8
# The objects that describe one rank's share of a tensor.
_BYTES_PER_SHARE = 800


@dataclass(frozen=True)
class LaidOut:
    files: list[File]
    # None if the model stays whole.
    ranks: int | None = None
    # The file that tells a loader which shard holds which tensor, by its name, if there is one.
    index: dict[str, bytes] = field(default_factory=dict)
    notices: Sequence[str] = ()
    # What the files themselves say of the model, in place of a config.json.
    metadata: Mapping[str, object] = field(default_factory=dict)


class _AutomaticSize(NamedTuple):
    ranks: int
    notice: str


def lay_out(model: Model, checkpoint: Checkpoint, writer: Writer, options: Options, purpose: Purpose) -> LaidOut:
    if options.tp is None:
        return _whole(model, writer, options)
    spec = model.spec
    stored_copies = _stored_copies(model)
    tensors: Sequence[Tensor] = [tensor for tensor in model.tensors if tensor.name not in stored_copies]
    layout: Layout = plugins.load("layouts", options.tp_layout)()
    is_held_to_vllm = _is_held_to_vllm(model, options, purpose)
    if is_held_to_vllm:
        vllm_classes.require_offered(model)
    if not layout.takes_any_model and options.tp_layout not in spec.layouts:
        raise UsageError(
            f"The mapping {spec.name} does not say how {options.tp_layout} names this model's tensors. "
            "Use --tp-layout dcp, or add a `layouts` section to a mapping that extends it."
        )
    notices = [layout.caveat] if layout.caveat else []
    needs = needs_of(spec, options.tp_layout, {tensor.name for tensor in tensors}, model.sizes, model.effective_config)

    mapping_names_splits = any(tensor.split for tensor in tensors)
    if mapping_names_splits and options.tp_axis:
        notices.append("--tp-axis has no effect: the mapping names the axes to split.")
    if not mapping_names_splits and options.tp != 1:
        shardings = {name: array.sharding for name, array in checkpoint.arrays.items()}
        tensors = sizing.split_as_saved(tensors, shardings, options.tp_axis or "tp")

    tensors = Uncut.of(tensors, needs)

    def files_of(rank: int, ranks: int) -> list[File]:
        return layout.files(tensors, needs, rank, ranks, writer, options.max_shard_size)

    def nbytes_per_rank(ranks: int) -> int:
        return sum(tensor.nbytes for file in files_of(0, ranks) for tensor in file.tensors)

    if options.tp == "auto":
        assert options.gpu_memory
        ranks, notice = _smallest_that_fits(sizing.valid_sizes(tensors, needs), nbytes_per_rank, options.gpu_memory)
        notices.append(notice)
    else:
        ranks = options.tp
        sizing.require_valid(tensors, needs, ranks)
    if ranks == 1 and layout.takes_any_model:
        notices.append("With one rank, the export is an ordinary, unsplit one.")
        return _whole(model, writer, options, notices)
    for copy, original in stored_copies.items():
        notices.append(f"The config ties {copy} to {original}, so the ranks get that in place of the stored {copy}.")
    files = list(files_of(0, ranks))
    if is_held_to_vllm:
        notices += vllm_classes.check_rank(model, [tensor for file in files for tensor in file.tensors], ranks)
    tensors_per_rank = sum(len(file.tensors) for file in files)
    _require_within_limit(tensors_per_rank, ranks)
    memory.expect(ranks * tensors_per_rank * memory.BYTES_PER_TENSOR)
    for rank in range(1, ranks):
        memory.require(tensors_per_rank * _BYTES_PER_SHARE)
        files += files_of(rank, ranks)
    return LaidOut(files, ranks, notices=notices)


def _is_held_to_vllm(model: Model, options: Options, purpose: Purpose) -> bool:
    """An export that exists may be older than the check, and a mapping may be meant for another class of that name."""
    if options.tp_layout != vllm_classes.LAYOUT or purpose is Purpose.REPLAN:
        return False
    rules = model.spec.layouts.get(options.tp_layout)
    return rules is None or rules.is_checked


def _stored_copies(model: Model) -> dict[str, str]:
    """The tied tensors that a published model stores anyway, each with its original. A layout has its own names."""
    names = {tensor.name for tensor in model.tensors}
    unwritten = {tie.copy for tie in model.spec.ties if not tie.is_written}
    return {copy: original for copy, original in model.ties.items() if copy in names and copy in unwritten}


def lay_out_adapter(adapter: Model, writer: Writer, options: Options) -> LaidOut:
    """PEFT reads a single file."""
    file = File(peft.STEM + writer.suffix, tuple(adapter.tensors))
    if file.nbytes <= options.max_shard_size:
        return LaidOut([file])
    return LaidOut([file], notices=["The adapter is larger than --max-shard-size, since PEFT reads only one file."])


def _require_within_limit(tensors_per_rank: int, ranks: int) -> None:
    if ranks * tensors_per_rank > limits.ARRAYS:
        raise UsageError(
            f"{ranks} ranks would have more tensors than the limit of {limits.ARRAYS:,}. "
            "Give a smaller --tp, or stack the tensors with `join` in the mapping's `layouts`."
        )


def _whole(model: Model, writer: Writer, options: Options, notices: Sequence[str] = ()) -> LaidOut:
    files, index = unsplit(model.tensors, writer, options.max_shard_size)
    return LaidOut(files, index=index, notices=notices)


def _smallest_that_fits(sizes: list[int], nbytes_per_rank: Callable[[int], int], gpu_memory: int) -> _AutomaticSize:
    headroom = f"{1 - _WEIGHTS_SHARE:.0%} of {size_text(gpu_memory)} as headroom"
    for ranks in sizes:
        nbytes = nbytes_per_rank(ranks)
        if nbytes <= gpu_memory * _WEIGHTS_SHARE:
            share = f"{size_text(nbytes)} of weights per rank"
            return _AutomaticSize(ranks, f"--tp auto chose {ranks}: {share} leaves at least {headroom}.")
    raise UsageError(
        f"No tensor-parallel size leaves {headroom}: the largest valid one, {sizes[-1]}, has "
        f"{size_text(nbytes)} per rank. Give a smaller --dtype or a larger --gpu-memory."
    )
