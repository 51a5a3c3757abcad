"""Lays a model's tensors out in the files of several ranks, as --tp says."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from converters.core.tensors import File, Needs, Tensor
from converters.errors import UsageError
from converters.layouts import Layout, sizing
from converters.layouts.ranks import Uncut
from converters.mapping.resolve.config import Purpose
from converters.mapping.resolve.layout_rules import needs_of
from converters.mapping.resolve.model import Model
from converters.planning.arranging import vllm_classes
from converters.planning.arranging.whole import LaidOut, lay_out_whole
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
class _Splitter:
    """A model that is ready to be cut for any number of ranks."""

    layout: Layout
    tensors: Sequence[Tensor]
    needs: Needs
    writer: Writer
    shard_size: int

    def files_of(self, rank: int, ranks: int) -> list[File]:
        return self.layout.files(self.tensors, self.needs, rank, ranks, self.writer, self.shard_size)

    def nbytes_per_rank(self, ranks: int) -> int:
        return sum(tensor.nbytes for tensor in _tensors_in(self.files_of(0, ranks)))


class _Size(NamedTuple):
    ranks: int
    # Of how it was chosen.
    notices: list[str]


def lay_out_split(model: Model, checkpoint: Checkpoint, writer: Writer, options: Options, purpose: Purpose) -> LaidOut:
    """The files of all ranks. One rank gets the ordinary files, if its consumer has no names of its own."""
    layout: Layout = plugins.load("layouts", options.tp_layout)()
    is_held_to_vllm = _is_held_to_vllm(model, options, purpose)
    if is_held_to_vllm:
        vllm_classes.require_offered(model)
    if not layout.takes_any_model:
        _require_names(model, options.tp_layout)

    splitter = _splitter(model, checkpoint, layout, writer, options)
    ranks, of_size = _size(splitter, options)
    notices = [layout.caveat] if layout.caveat else []
    if options.tp_axis and _names_splits(model):
        notices.append("--tp-axis has no effect: the mapping names the axes to split.")
    notices += of_size
    if ranks == 1 and layout.takes_any_model:
        notices.append("With one rank, the export is an ordinary, unsplit one.")
        return lay_out_whole(model, writer, options, notices)

    first_rank = splitter.files_of(0, ranks)
    if is_held_to_vllm:
        notices += vllm_classes.check_rank(model, _tensors_in(first_rank), ranks)
    return LaidOut(_with_other_ranks(first_rank, splitter, ranks), ranks, notices=notices)


def _is_held_to_vllm(model: Model, options: Options, purpose: Purpose) -> bool:
    """An export that exists may be older than the check, and a mapping may be meant for another class of that name."""
    if options.tp_layout != vllm_classes.LAYOUT or purpose is Purpose.REPLAN:
        return False
    rules = model.spec.layouts.get(options.tp_layout)
    return rules is None or rules.is_checked


def _require_names(model: Model, layout: str) -> None:
    if layout not in model.spec.layouts:
        raise UsageError(
            f"The mapping {model.spec.name} does not say how {layout} names this model's tensors. "
            "Use --tp-layout dcp, or add a `layouts` section to a mapping that extends it."
        )


def _splitter(model: Model, checkpoint: Checkpoint, layout: Layout, writer: Writer, options: Options) -> _Splitter:
    """Where the mapping names no axis to split, each tensor is split as its array was on the training mesh."""
    tensors: Sequence[Tensor] = model.tensors
    names = {tensor.name for tensor in tensors}
    needs = needs_of(model.spec, options.tp_layout, names, model.sizes, model.effective_config)
    if not _names_splits(model) and options.tp != 1:
        shardings = {name: array.sharding for name, array in checkpoint.arrays.items()}
        tensors = sizing.split_as_saved(tensors, shardings, options.tp_axis or "tp")
    return _Splitter(layout, Uncut.of(tensors, needs), needs, writer, options.max_shard_size)


def _names_splits(model: Model) -> bool:
    return any(tensor.split for tensor in model.tensors)


def _size(splitter: _Splitter, options: Options) -> _Size:
    if isinstance(options.tp, int):
        sizing.require_valid(splitter.tensors, splitter.needs, options.tp)
        return _Size(options.tp, [])
    assert options.gpu_memory
    return _smallest_that_fits(splitter, options.gpu_memory)


def _smallest_that_fits(splitter: _Splitter, gpu_memory: int) -> _Size:
    sizes = sizing.valid_sizes(splitter.tensors, splitter.needs)
    headroom = f"{1 - _WEIGHTS_SHARE:.0%} of {size_text(gpu_memory)} as headroom"
    for ranks in sizes:
        nbytes = splitter.nbytes_per_rank(ranks)
        if nbytes <= gpu_memory * _WEIGHTS_SHARE:
            share = f"{size_text(nbytes)} of weights per rank"
            return _Size(ranks, [f"--tp auto chose {ranks}: {share} leaves at least {headroom}."])
    raise UsageError(
        f"No tensor-parallel size leaves {headroom}: the largest valid one, {sizes[-1]}, has "
        f"{size_text(nbytes)} per rank. Give a smaller --dtype or a larger --gpu-memory."
    )


def _with_other_ranks(first_rank: Sequence[File], splitter: _Splitter, ranks: int) -> list[File]:
    """The files of all ranks. The first shows what the others will cost, so too many are refused before they exist."""
    tensors_per_rank = len(_tensors_in(first_rank))
    if ranks * tensors_per_rank > limits.ARRAYS:
        raise UsageError(
            f"{ranks} ranks would have more tensors than the limit of {limits.ARRAYS:,}. "
            "Give a smaller --tp, or stack the tensors with `join` in the mapping's `layouts`."
        )
    memory.expect(ranks * tensors_per_rank * memory.BYTES_PER_TENSOR)
    files = list(first_rank)
    for rank in range(1, ranks):
        memory.require(tensors_per_rank * _BYTES_PER_SHARE)
        files += splitter.files_of(rank, ranks)
    return files


def _tensors_in(files: Sequence[File]) -> list[Tensor]:
    return [tensor for file in files for tensor in file.tensors]
