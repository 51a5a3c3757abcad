"""Describes a PyTorch module as layers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import nn

from converters.twin import names
from converters.twin.conventions import CELL_TENSORS, conventions
from converters.twin.layers import (
    BIAS,
    CONVOLUTION,
    DENSE,
    MATRIX,
    MEAN,
    NORM,
    QKV,
    RAW,
    TABLE,
    TRANSPOSED,
    VAR,
    WEIGHT,
    Layer,
    Share,
    Surroundings,
    Values,
)
from converters.twin.names import Path

_KINDS: dict[str, tuple[type, ...]] = {
    DENSE: (nn.Linear,),
    CONVOLUTION: (nn.Conv1d, nn.Conv2d, nn.Conv3d),
    TRANSPOSED: (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d),
    TABLE: (nn.Embedding, nn.EmbeddingBag),
    NORM: (nn.LayerNorm, nn.GroupNorm, nn.RMSNorm),
}
_CELLS: dict[str, tuple[type, ...]] = {
    "lstm": (nn.LSTM, nn.LSTMCell),
    "gru": (nn.GRU, nn.GRUCell),
    "rnn": (nn.RNN, nn.RNNCell),
}
_ROLES = {"kernel": WEIGHT, "table": WEIGHT, "scale": WEIGHT, "bias": BIAS, "mean": MEAN, "var": VAR}


@dataclass(frozen=True)
class Description:
    # In the order in which the module defines them.
    slots: list[Layer]
    # From each further name of a tied tensor to the one under which a slot has it.
    ties: dict[str, str]
    # The counters that only training reads. A checkpoint need not have them.
    counters: list[str]


def describe(twin: nn.Module) -> Description:
    state = tensors_of(twin)
    ties = _ties(twin, state)
    counters = [name for name in state if name.rpartition(".")[2] in conventions().bookkeeping and name not in ties]
    own: dict[str, dict[str, Values]] = {}
    for name, tensor in state.items():
        prefix, _, leaf = name.rpartition(".")
        if name not in ties and name not in counters:
            own.setdefault(prefix, {})[leaf] = Values(name, leaf, tuple(tensor.shape))

    modules = dict(twin.named_modules(remove_duplicate=False))
    buffers = {name for name, tensor in state.items() if not isinstance(tensor, nn.Parameter)}
    slots: list[Layer] = []
    for prefix, arrays in own.items():
        module, parent = modules.get(prefix, twin), modules.get(prefix.rpartition(".")[0], twin)
        heads = _head_counts(module) or _head_counts(parent)
        for slot in _slots_of(module, names.path_of(prefix), arrays, buffers):
            slots.append(replace(slot, surroundings=replace(slot.surroundings, heads=heads, defined_at=len(slots))))
    return Description(slots, ties, counters)


def tensors_of(twin: nn.Module) -> dict[str, torch.Tensor]:
    """What a strict load needs, as the module's own objects."""
    return {name: value for name, value in twin.state_dict(keep_vars=True).items() if isinstance(value, torch.Tensor)}


def _ties(twin: nn.Module, state: Mapping[str, torch.Tensor]) -> dict[str, str]:
    """Of the names of one tensor, an embedding's is the one that a checkpoint has too."""
    tables = {f"{prefix}.weight" for prefix, module in twin.named_modules() if isinstance(module, _KINDS[TABLE])}
    first_names: dict[int, str] = {}
    for name in sorted(state, key=lambda name: name not in tables):
        first_names.setdefault(id(state[name]), name)
    return {name: first_names[id(tensor)] for name, tensor in state.items() if first_names[id(tensor)] != name}


def _head_counts(module: nn.Module) -> tuple[int, ...]:
    holders = [module, getattr(module, "config", None)]
    found = [getattr(holder, name, None) for holder in holders for name in conventions().head_counts]
    return tuple(dict.fromkeys(count for count in found if type(count) is int and count > 0))


def _slots_of(module: nn.Module, path: Path, arrays: dict[str, Values], buffers: set[str]) -> Iterator[Layer]:
    """Each function below takes from `arrays` what it knows. The rest are plain parameters and buffers."""
    if isinstance(module, nn.MultiheadAttention):
        yield from _attention(path, arrays)
    elif kind := next((kind for kind, classes in _CELLS.items() if isinstance(module, classes)), None):
        yield from _cells(module, kind, path, arrays)
    else:
        yield from _plain_layer(module, path, arrays, buffers)
    for leaf, values in arrays.items():
        surroundings = Surroundings(is_buffer=values.name in buffers)
        yield Layer(names.path_of(".".join((*path, leaf))), RAW, {WEIGHT: values}, surroundings=surroundings)


def _attention(path: Path, arrays: dict[str, Values]) -> Iterator[Layer]:
    builtin = Surroundings(is_builtin_attention=True)
    bias = {BIAS: arrays.pop("in_proj_bias")} if "in_proj_bias" in arrays else {}
    if "in_proj_weight" in arrays:
        yield Layer((*path, "qkv"), DENSE, {**bias, WEIGHT: arrays.pop("in_proj_weight")}, surroundings=builtin)
        return
    # With keys or values of another width there are three weights, and still one bias.
    for position, part in enumerate(QKV):
        if weight := arrays.pop(f"{part}_proj_weight", None):
            share = Share(QKV, (weight.shape[0],) * len(QKV), position)
            shared_bias = {role: replace(values, share=share) for role, values in bias.items()}
            yield Layer((*path, part), DENSE, {**shared_bias, WEIGHT: weight}, surroundings=builtin)


def _cells(module: nn.Module, kind: str, path: Path, arrays: dict[str, Values]) -> Iterator[Layer]:
    levels_by_suffix: dict[str, Path] = {"": ()}
    if isinstance(module, nn.RNNBase):
        directions = {"": ("forward",), "_reverse": ("backward",)} if module.bidirectional else {"": ()}
        levels_by_suffix = {
            f"_l{layer}{suffix}": (f"cell_{layer}", *direction)
            for layer in range(module.num_layers)
            for suffix, direction in directions.items()
        }
    for suffix, levels in levels_by_suffix.items():
        tensors = {role: arrays.pop(role + suffix) for role in CELL_TENSORS if role + suffix in arrays}
        if tensors:
            yield Layer((*path, *levels) or (kind,), kind, tensors)


def _plain_layer(module: nn.Module, path: Path, arrays: dict[str, Values], buffers: set[str]) -> Iterator[Layer]:
    by_role: dict[str, str] = {}
    for leaf in arrays:
        if role := _ROLES.get(conventions().roles.get(leaf, "")):
            by_role.setdefault(role, leaf)
    # Only a batch norm, frozen or not, has buffers with a role.
    if not {MEAN, VAR} <= by_role.keys():
        by_role = {
            role: leaf for role, leaf in by_role.items() if role in (WEIGHT, BIAS) and arrays[leaf].name not in buffers
        }
    if kind := _kind(module, {role: arrays[leaf] for role, leaf in by_role.items()}):
        yield Layer(path or (kind,), kind, {role: arrays.pop(leaf) for role, leaf in sorted(by_role.items())})


def _kind(module: nn.Module, arrays: Mapping[str, Values]) -> str | None:
    """By the class, or for a class of the user's own by its tensors."""
    if MEAN in arrays:
        return NORM
    if WEIGHT not in arrays:
        return None
    if kind := next((kind for kind, classes in _KINDS.items() if isinstance(module, classes)), None):
        return kind
    long_dims = sum(size > 1 for size in arrays[WEIGHT].shape)
    if long_dims <= 1:
        return NORM
    return MATRIX if len(arrays[WEIGHT].shape) == 2 else None


def in_running_order(slots: Sequence[Layer], first_uses: Sequence[str]) -> list[Layer]:
    """`first_uses` has the tensors that a forward pass read. A layer that it did not read follows the one before it."""
    turns = {name: turn for turn, name in enumerate(first_uses)}
    timed, turn = [], -1
    for slot in slots:
        own_turns = [turns[values.name] for values in slot.arrays.values() if values.name in turns]
        turn = min(own_turns, default=turn)
        timed.append((turn, replace(slot, surroundings=replace(slot.surroundings, is_used=bool(own_turns)))))
    return [slot for _, slot in sorted(timed, key=lambda pair: pair[0])]
