"""Finds the settings that llama.cpp would pass over without a word, or stop at."""

import json
import math
from collections.abc import Iterator

from converters.errors import MappingError
from converters.layouts.gguf.settings import FULL, REFUSAL, Settings


def require_runnable(settings: Settings) -> None:
    # The limits come first, since the other checks count through the layers.
    problems = list(_beyond_limits(settings)) or [
        *_other_values(settings),
        *_of_heads(settings),
        *_of_rope(settings),
        *_of_window(settings),
        *_of_query_scale(settings),
    ]
    if problems:
        raise MappingError(REFUSAL, problems)


def _beyond_limits(settings: Settings) -> Iterator[str]:
    for key, limit in settings.family.at_most.items():
        if settings.integer(key) > settings.size(limit):
            yield f"{settings.stated(key)}, but llama.cpp takes at most {settings.size(limit)}"


def _other_values(settings: Settings) -> Iterator[str]:
    for key, choices in settings.family.only.items():
        if choices is not None and settings.get(key) not in choices:
            yield f"{settings.stated(key)}, but llama.cpp runs this family only with {json.dumps(choices[0])}"


def _of_heads(settings: Settings) -> Iterator[str]:
    heads, head_dim = settings.integer("num_attention_heads"), settings.integer("head_dim")
    if heads % settings.integer("num_key_value_heads"):
        yield f"{settings.stated('num_key_value_heads')}, which does not divide num_attention_heads"
    if head_dim % 2:
        yield f"{settings.stated('head_dim')}, but RoPE turns pairs"
    if settings.family.heads_fill_hidden_size and heads * head_dim != settings.integer("hidden_size"):
        yield f"{settings.stated('head_dim')}, but llama.cpp needs hidden_size / num_attention_heads in this family"


def _of_rope(settings: Settings) -> Iterator[str]:
    known = settings.family.rope_types
    if settings.rope_type not in known:
        yield (
            f"the rope_type in rope_scaling or rope_parameters is {settings.rope_type}, "
            f"but llama.cpp runs this family only with {', '.join(known)}"
        )
    key = "rope_scaling.attention_factor"
    if settings.rope_type == "yarn" and settings.get(key) is not None:
        usual = 1 + 0.1 * math.log(settings.number("rope_scaling.factor"))
        if not math.isclose(settings.number(key), usual, rel_tol=1e-6):
            yield f"{settings.stated(key)}, but llama.cpp computes {usual:.7g} from the factor"


def _of_window(settings: Settings) -> Iterator[str]:
    family = settings.family
    if family.period:
        if settings.period() is None:
            is_by_key = settings.get("layer_types") is None and isinstance(family.period, str)
            yield (
                f"{family.period if is_by_key else 'layer_types'} does not give {FULL} to every nth of the "
                f"{settings.layers} layers and to no other. llama.cpp needs that, and layers of both kinds"
            )
    elif _has_sliding_layers(settings):
        window, context = settings.integer("sliding_window"), settings.integer("max_position_embeddings")
        if window < context:
            yield (
                f"{settings.stated('sliding_window')}, but llama.cpp attends to the whole context in this family. "
                f"To serve no more tokens than the window holds, --set max_position_embeddings={window}"
            )


def _has_sliding_layers(settings: Settings) -> bool:
    family = settings.family
    if settings.get("sliding_window") is None:
        return False
    if family.window_switch and not settings.get(family.window_switch):
        return False
    if family.first_sliding_layer is None:
        return True
    if settings.get("layer_types") is None:
        return settings.integer(family.first_sliding_layer, least=0) < settings.layers
    return bool(settings.get("layer_types") != [FULL] * settings.layers)


def _of_query_scale(settings: Settings) -> Iterator[str]:
    if settings.family.layers_scaled_by_width is None:
        return
    if settings.layers == settings.family.layers_scaled_by_width:
        taken = settings.integer("hidden_size") // settings.integer("num_attention_heads")
        rule = f"with {settings.layers} layers llama.cpp takes hidden_size / num_attention_heads"
    else:
        taken, rule = settings.integer("head_dim"), "llama.cpp takes head_dim"
    if settings.get("query_pre_attn_scalar") != taken:
        yield f"{settings.stated('query_pre_attn_scalar')}, but {rule}, which is {taken}"
