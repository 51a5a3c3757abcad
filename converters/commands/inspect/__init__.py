"""`convert inspect` and `converters.inspect`: what a checkpoint holds, without reading array data."""

from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

from converters import sources
from converters.commands.inspect.inspection import Inspection
from converters.commands.inspect.tree import ArrayInfo, Tree
from converters.derive.lora import pairs
from converters.derive.quantized import dequantized
from converters.errors import ConversionError
from converters.mapping.resolve import detection
from converters.mapping.resolve.matching import match
from converters.planning import hugging_face
from converters.planning.locating import locate_source
from converters.planning.model_files import ModelFiles
from converters.planning.options import Options, PathLike
from converters.planning.survey import list_chunks
from converters.sources import Checkpoint, Step
from converters.sources.base import SeveralItems
from converters.support.memory import explaining_exhaustion
from converters.support.reporting import Reporter
from converters.support.text import natural_order
from converters.weights import selection
from converters.weights.roles import TRAINING_STATE

__all__ = ["Inspection", "inspect"]


@explaining_exhaustion()
def inspect(src: PathLike, **keywords: Any) -> Inspection:
    """A run's steps, and one step's arrays. Takes `step`, `item` and `training_state`."""
    options = Options.parse(keywords, "inspect")
    found = sources.find(locate_source(src, is_quiet=options.quiet))
    step, notices = found.step(options.step)
    checkpoints = _open_items(step, options.item)
    trees = tuple(map(_describe, checkpoints))
    notices = [*notices, *checkpoints[0].notices, *(notice for tree in trees for notice in tree.notices)]
    Reporter(options.quiet).notices(notices)

    faults = {each.name: each.fault() for each in found.run.steps}
    return Inspection(
        source=str(found.location),
        command=found.source.command,
        steps=tuple(name for name, fault in faults.items() if not fault),
        unusable_steps={name: fault for name, fault in faults.items() if fault},
        step=step.name,
        items=tuple(checkpoints[0].items),
        trees=trees,
        notices=tuple(notices),
        lists_training_state=options.training_state,
    )


def _open_items(step: Step, item: str | None) -> list[Checkpoint]:
    """The item that an export would take, or all those that it would ask the user to choose from."""
    try:
        return [step.open(item, False)]
    except SeveralItems as several:
        return [step.open(name, False) for name in several.items]


def _describe(checkpoint: Checkpoint) -> Tree:
    arrays = sorted(checkpoint.arrays.values(), key=lambda array: natural_order(array.name))
    state = {name for name, role in selection.non_weights(checkpoint).items() if role == TRAINING_STATE}
    chunks = list_chunks(arrays)
    described = {
        array.name: ArrayInfo(array.name, array.shape, array.dtype, deepcopy(array.sharding), array.name in state)
        for array in arrays
        if not array.damage
    }
    found = _recognize(checkpoint)
    notices = tuple(chunks.notices)
    return Tree(checkpoint.item, described, chunks.problems, found.mappings, notices, found.has_lora_factors)


class _Recognized(NamedTuple):
    # Those that fit the weights, leaving LoRA factors aside.
    mappings: tuple[str, ...] = ()
    has_lora_factors: bool = False


def _recognize(checkpoint: Checkpoint) -> _Recognized:
    try:
        selected = selection.select(checkpoint, ema=False, ignore=(), as_stored=False)
        if checkpoint.is_hugging_face:
            spec = hugging_face.model_of(checkpoint, ModelFiles(), Options.parse({})).spec
            return _Recognized((spec.name,) if match(spec, selected).fits else ())
        selected = dequantized(pairs.without_wrappers(selected, selected.weights))
        by_kind = pairs.sort(selected.weights)
        model = replace(selected, weights=[*by_kind.others, *by_kind.strays])
        return _Recognized(tuple(spec.name for spec in detection.fitting(model)), bool(by_kind.pairs))
    except ConversionError:
        return _Recognized()  # A checkpoint that cannot be exported is still worth showing.
