"""The folder of a LoRA adapter, as PEFT loads it."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from converters.core.tensors import Tensor
from converters.derive.lora.conventions import conventions
from converters.derive.lora.pairs import dotted
from converters.derive.lora.tensors import NoProduct, TensorFactors

STEM, CONFIG = "adapter_model", "adapter_config.json"
# PEFT only warns about a tensor without this prefix, and leaves its module untuned.
_PREFIX = "base_model.model."
_WEIGHT = ".weight"


def tensors_of(factors: TensorFactors) -> tuple[Tensor, Tensor]:
    """The two factors under PEFT's names. Raises NoProduct if PEFT has no layer for them."""
    if not factors.tensor.name.endswith(_WEIGHT):
        raise NoProduct("is no module's `weight`")
    module = _PREFIX + _module(factors)
    a, b = factors.a, factors.b
    if not factors.is_transposed:
        # A convolution's B is a convolution too, with a window of one.
        b = _with_rank(b, len(a.shape))
        return replace(a, name=f"{module}.lora_A.weight"), replace(b, name=f"{module}.lora_B.weight")
    if not conventions().embeddings.search(dotted(factors.update.weight)):
        raise NoProduct("has its inputs first, and is no embedding")
    return replace(a, name=f"{module}.lora_embedding_A"), replace(b, name=f"{module}.lora_embedding_B")


def config_of(all_factors: Sequence[TensorFactors], model: Mapping[str, Any], base_id: str | None) -> bytes:
    """The content of adapter_config.json. `model` is the base's config."""
    ranks = {_module(factors): factors.update.pair.rank for factors in all_factors}
    alphas = {_module(factors): _alpha(factors) for factors in all_factors}
    rank, alpha = (Counter(values.values()).most_common(1)[0][0] for values in (ranks, alphas))
    is_causal = any(str(name).endswith("ForCausalLM") for name in model.get("architectures") or ())
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM" if is_causal else None,
        "base_model_name_or_path": base_id and base_id.partition("@")[0],
        "revision": (base_id and base_id.partition("@")[2]) or None,
        "r": rank,
        "lora_alpha": alpha,
        "lora_dropout": 0.0,
        "bias": "none",
        "inference_mode": True,
        "target_modules": list(ranks),
        "rank_pattern": {_pattern(module): value for module, value in ranks.items() if value != rank},
        "alpha_pattern": {_pattern(module): value for module, value in alphas.items() if value != alpha},
    }
    return json.dumps(config, indent=2).encode() + b"\n"


def _module(factors: TensorFactors) -> str:
    return factors.tensor.name.removesuffix(_WEIGHT)


def _alpha(factors: TensorFactors) -> float | int:
    """PEFT's scale is alpha / rank. The rounding takes back the error of dividing a whole alpha by the rank."""
    alpha = float(f"{factors.update.scale * factors.update.pair.rank:.12g}")
    return int(alpha) if alpha.is_integer() else alpha


def _pattern(module: str) -> str:
    """PEFT reads these keys as regular expressions for the end of a module's name."""
    return "^" + re.escape(module)


def _with_rank(tensor: Tensor, rank: int) -> Tensor:
    added = rank - len(tensor.shape)
    moves = tuple(move._replace(target=move.target + (0,) * added) for move in tensor.moves)
    return replace(tensor, shape=tensor.shape + (1,) * added, moves=moves)
