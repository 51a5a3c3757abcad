"""The weights that a mapping is applied to: picked out of a checkpoint, dequantized, and merged with LoRA factors."""

from dataclasses import replace

from converters.derive.lora.pairs import without_wrappers
from converters.derive.lora.subtrees import rejoined
from converters.derive.quantized import dequantized
from converters.errors import ConversionError, UsageError
from converters.mapping.resolve.claims import MappingClaims
from converters.mapping.resolve.config import Purpose
from converters.planning import former_names
from converters.planning.lora.fine_tune import FineTune, refuse_factors
from converters.planning.request import Request
from converters.sources import Checkpoint
from converters.weights import selection
from converters.weights.selection import Selection


def weights_of(checkpoint: Checkpoint, request: Request) -> Selection:
    options, spec = request.options, request.spec
    if options.lora:
        return fine_tune_of(checkpoint, request).merged()
    if _is_as_stored(checkpoint, request):
        return selection.select(checkpoint, options.ema, options.ignore, as_stored=True)
    selected = _as_floats(checkpoint, request, options.ema)
    if request.purpose is not Purpose.REPLAN:  # An earlier release wrote factors like any other array.
        refuse_factors(selected, spec)
    return selected


def fine_tune_of(checkpoint: Checkpoint, request: Request) -> FineTune:
    """The checkpoint's factors, on the weights of its base unless that is a Hugging Face folder."""
    options = request.options
    if _is_as_stored(checkpoint, request):
        raise UsageError("--lora needs a training checkpoint, and a mapping that does not keep every array as stored.")
    fine_tune = FineTune.of(rejoined(_as_floats(checkpoint, request, options.ema)), checkpoint, options)
    if request.run and not fine_tune.trained_on:
        fine_tune = replace(fine_tune, trained_on=request.run.lora_quantization)
    if checkpoint.base is None or checkpoint.base.is_hugging_face:
        return fine_tune
    return fine_tune.on(_as_floats(checkpoint.base, request, ema=False))


def _is_as_stored(checkpoint: Checkpoint, request: Request) -> bool:
    return checkpoint.is_hugging_face or (request.spec is not None and request.spec.as_stored)


def _as_floats(checkpoint: Checkpoint, request: Request, ema: bool) -> Selection:
    selected = _selected(checkpoint, request, ema)
    if not request.dequantizes:
        return selected
    return dequantized(selected, MappingClaims(request.spec, selected.weights) if request.spec else None)


def _selected(checkpoint: Checkpoint, request: Request, ema: bool) -> Selection:
    options = request.options
    if request.is_of_first_release:
        return selection.select_as_formerly(checkpoint, ema, options.ignore)
    current = selection.select(checkpoint, ema, options.ignore, as_stored=False)
    current = without_wrappers(current, current.weights if options.lora else current.ignored)
    if not (request.spec and current.has_former_view) or options.lora:
        return current
    try:
        former = selection.select_as_formerly(checkpoint, ema, options.ignore)
    except ConversionError:
        return current  # Version 0.1.0 would have refused, as when it did not know these moving averages.
    if not former_names.is_written_for(request.spec, former, current):
        return current
    return replace(former, notices=[*former.notices, former_names.NOTICE])
