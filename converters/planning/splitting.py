"""Applies --tp: chooses the size, and has the layout lay out each rank."""

from collections.abc import Callable
from functools import partial

from converters.core.tensors import File
from converters.errors import UsageError
from converters.layouts import Layout, sizing
from converters.mapping.resolve.model import Model
from converters.mapping.resolve.needs import needs_of
from converters.planning.options import Options
from converters.sources import Checkpoint
from converters.support import plugins
from converters.support.text import size_text
from converters.writers import Writer

# The rest of a GPU is for activations, the KV cache and the runtime.
_WEIGHTS_SHARE = 0.8


def split(
    model: Model, checkpoint: Checkpoint, writer: Writer, options: Options
) -> tuple[int | None, list[File], list[str]]:
    """The number of ranks, their files and notices. No ranks if the model is to stay whole."""
    if options.tp is None:
        return None, [], []
    spec, tensors = model.spec, model.tensors
    layout: Layout = plugins.load("layouts", options.tp_layout)()
    if not layout.takes_any_model and not spec.section("layouts", options.tp_layout):
        raise UsageError(
            f"The mapping {spec.name} does not say how {options.tp_layout} names this model's tensors. "
            "Use --tp-layout dcp, or add a `layouts` section to a mapping that extends it."
        )
    notices = [layout.caveat] if layout.caveat else []
    needs = needs_of(spec, options.tp_layout, {tensor.name for tensor in tensors}, model.sizes, model.config)
    if any(tensor.split for tensor in tensors):
        notices += ["--tp-axis has no effect: the mapping names the axes to split."] if options.tp_axis else []
    elif options.tp != 1:
        shardings = {name: array.sharding for name, array in checkpoint.arrays.items()}
        tensors = sizing.split_as_saved(tensors, shardings, options.tp_axis or "tp")

    def files_of(rank: int, ranks: int) -> list[File]:
        return layout.files(tensors, needs, rank, ranks, writer, options.max_shard_size)

    if options.tp == "auto":
        ranks, notice = _smallest_that_fits(sizing.valid_sizes(tensors, needs), partial(files_of, 0), options)
        notices.append(notice)
    else:
        ranks = options.tp
        sizing.require_valid(tensors, needs, ranks)
    if ranks == 1 and layout.takes_any_model:
        return None, [], [*notices, "With one rank, the export is an ordinary, unsplit one."]
    return ranks, [file for rank in range(ranks) for file in files_of(rank, ranks)], notices


def _smallest_that_fits(sizes: list[int], first_rank: Callable[[int], list[File]], options: Options) -> tuple[int, str]:
    assert options.gpu_memory
    headroom = f"{1 - _WEIGHTS_SHARE:.0%} of {size_text(options.gpu_memory)} as headroom"
    for ranks in sizes:
        nbytes = sum(tensor.nbytes for file in first_rank(ranks) for tensor in file.tensors)
        if nbytes <= options.gpu_memory * _WEIGHTS_SHARE:
            share = f"{size_text(nbytes)} of weights per rank"
            return ranks, f"--tp auto chose {ranks}: {share} leaves at least {headroom}."
    raise UsageError(
        f"No tensor-parallel size leaves {headroom}: the largest valid one, {sizes[-1]}, has "
        f"{size_text(nbytes)} per rank. Give a smaller --dtype or a larger --gpu-memory."
    )
