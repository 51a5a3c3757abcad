"""--lora adapter: the factors alone, as PEFT's tensors and config."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from converters.core.tensors import Tensor
from converters.derive.lora.conventions import conventions
from converters.derive.lora.tensors import NoProduct, TensorFactors, TunedTensor, factors_of
from converters.derive.lora.updates import Update
from converters.layouts import peft
from converters.mapping.language.spec import Spec
from converters.mapping.resolve.config.nesting import TEXT_CONFIG
from converters.mapping.resolve.derivations import Derivation
from converters.mapping.resolve.model import Model
from converters.planning import hub, model_files
from converters.planning.building import Adapter, Built
from converters.planning.lora import depth, multimodal
from converters.planning.lora.factors import map_weights
from converters.planning.lora.fine_tune import FineTune
from converters.planning.lora.hugging_face import fitted_to
from converters.planning.open_step import OpenStep
from converters.planning.request import Request
from converters.planning.selecting import fine_tune_of
from converters.support.text import counted, with_new_start

_OF_THE_BASE = "the base's, which an adapter does not hold"


class _Module(NamedTuple):
    tuned: TunedTensor
    # For the tensor's name in the mapping, and for its name in the model that PEFT adapts.
    factors: TensorFactors
    as_loaded: TensorFactors
    # A and B, under PEFT's names.
    tensors: tuple[Tensor, Tensor]


def build_adapter(step: OpenStep, request: Request) -> Built:
    fine_tune = fine_tune_of(step.checkpoint, request)
    if fine_tune.is_alone and not fine_tune.has_base:
        fine_tune.require_only_factors("An adapter holds nothing but factors.")
    mapped = map_weights(fine_tune, step, request)
    base = step.checkpoint.hugging_face_base
    base_config = model_files.config_in(base.folder) if base else mapped.given.config
    is_in_multimodal = multimodal.holds(base_config, mapped.model)

    def module_of(tuned: TunedTensor) -> _Module:
        _require_own_module(tuned.tensor, mapped.model)
        # A tensor with several updates is joined from several arrays, which is no product.
        factors = factors_of(tuned.tensor, tuned.updates[0], request.dtype)
        as_loaded = multimodal.as_loaded(factors) if is_in_multimodal else _as_loaded(factors, mapped.model.spec)
        return _Module(tuned, factors, as_loaded, peft.tensors_of(as_loaded))

    modules = mapped.for_each_update(module_of, "PEFT cannot express these LoRA factors. Use --lora merge.")
    notices = [*mapped.notices, *mapped.given.notices, *mapped.model.notices, *_notices(fine_tune, mapped.updates)]
    if base:
        in_base = fitted_to(base, [module.tuned for module in modules], mapped)
        notices += depth.notices((tuned.tensor.name for tuned in in_base), base.arrays)

    config = peft.config_of([module.as_loaded for module in modules], mapped.model.config, _base_id(step, request))
    adapter = replace(
        mapped.model,
        tensors=[tensor for module in modules for tensor in module.tensors],
        derivations=list(_derivations(mapped.model, modules)),
        ties={},
        config={},
        config_origins={},
        left_out=mapped.model.left_out | {weight.array.name: _OF_THE_BASE for weight in fine_tune.rest.weights},
    )
    model_config = {TEXT_CONFIG: mapped.model.config} if is_in_multimodal else mapped.model.config
    return Built(
        model=adapter,
        spec=adapter.spec,
        given=mapped.given,
        arrays={factor.array.name: factor.array for factor in fine_tune.factors},
        notices=notices,
        adapter=Adapter(config, model_config),
    )


def _require_own_module(tensor: Tensor, model: Model) -> None:
    """Raises NoProduct if transformers fuses or renames the tensor as it loads it. PEFT would pass over its factors."""
    unreachable = conventions().unreachable.get(str(model.config.get("model_type")))
    if unreachable and unreachable.search(tensor.name):
        raise NoProduct("is in a module that transformers renames as it loads it, or never calls")
    for join in model.spec.layout_in_memory.joins:
        is_taken = not join.keeps_parts and any(part.describes(tensor.name) for part in join.parts)
        if is_taken and not join.target.describes(tensor.name):
            raise NoProduct(f"is no module of its own in transformers, which loads it into {join.target.text}")


def _as_loaded(factors: TensorFactors, spec: Spec) -> TensorFactors:
    name = with_new_start(factors.tensor.name, spec.layout_in_memory.rename)
    return replace(factors, tensor=replace(factors.tensor, name=name))


def _base_id(step: OpenStep, request: Request) -> str | None:
    """The base's name on the Hub, if the user gave one. A path would mean nothing to others."""
    config = request.options.config
    if step.base and step.base.hub_id:
        return step.base.hub_id
    is_hub_id = isinstance(config, str) and not os.path.exists(config) and hub.may_be_an_id(config)
    return str(config) if is_hub_id else None


def _derivations(model: Model, modules: Sequence[_Module]) -> Iterator[Derivation]:
    """For a dry run: each factor with the method of its weight."""
    by_name = {module.factors.tensor.name: module for module in modules}
    for derivation in model.derivations:
        tuned = [by_name[tensor.name] for tensor in derivation.tensors if tensor.name in by_name]
        by_rank: dict[int, list[_Module]] = {}
        for module in tuned:
            by_rank.setdefault(module.factors.update.pair.rank, []).append(module)
        for alike in by_rank.values():
            pair = alike[0].factors.update.pair
            of_a = replace(derivation.method, stored_shape=pair.a.array.shape, deinterleaved=())
            of_b = replace(derivation.method, stored_shape=pair.b.array.shape)
            yield Derivation(of_a, tuple(module.tensors[0] for module in alike))
            yield Derivation(of_b, tuple(module.tensors[1] for module in alike))


def _notices(fine_tune: FineTune, updates: Sequence[Update]) -> Iterator[str]:
    pairs = fine_tune.pairs
    yield f"The adapter has the factors of {counted(len(pairs), 'array')}: {fine_tune.scales.explained(pairs)}."
    has_own_weights = bool(fine_tune.rest.weights) and not fine_tune.has_base
    if any(update.weight.array.is_computed for update in updates):
        how = "this checkpoint with --ignore '*lora*'" if has_own_weights else "the quantized checkpoint"
        yield (
            "The adapter belongs to the quantized weights, and on the original ones the result DIFFERS from what was "
            f"trained. For its base, export {how}."
        )
        return
    if has_own_weights:
        yield "The other weights are left out. If training changed any of them, use --lora merge."
    yield from fine_tune.notices_of_rounding()
