"""Makes llama.cpp's tensors of transformers', and holds them to the config as llama.cpp will."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from converters.core import dtypes
from converters.core.boxes import Shape, resized
from converters.core.moves import Move
from converters.core.tensors import Fill, Tensor
from converters.errors import MappingError
from converters.layouts import joining
from converters.layouts.gguf import rope
from converters.layouts.gguf.families import TensorRule
from converters.layouts.gguf.settings import Settings
from converters.support.text import fold_remarks

FLOAT32 = np.dtype(np.float32)


class Renamed(NamedTuple):
    tensor: Tensor
    # True for norms, biases and routers, which llama.cpp needs in float32.
    is_exact: bool


class Translation(NamedTuple):
    # In the order of the tensors that they come from.
    tensors: list[Renamed]
    # The names of the stored tensors that the config ties to another. They are written all the same, since
    # transformers 5 runs them if they differ from it.
    tied: list[str]


def translate(tensors: Mapping[str, Tensor], settings: Settings) -> Translation:
    """Raises MappingError with every tensor that is missing, left over, or of another shape than the config says."""
    supply = _Supply(tensors)
    placed: list[tuple[int, Renamed]] = []
    tied = []
    for name, rule in _rules(settings):
        if rule.unless and settings.get(rule.unless):
            stored = [source for source in rule.sources if source in supply]
            if not stored:
                continue
            _require_a_place(stored[0], rule.unless, settings)
            tied += stored
        if (not rule.when or settings.get(rule.when)) and (found := _gather(name, rule, supply, settings)):
            placed.append((supply.last_position, _adjusted(found, rule, settings)))
    supply.require_all_fit()

    renamed = [each for _, each in sorted(placed, key=lambda pair: pair[0])]
    if settings.rope_type == "llama3" and settings.family.rope_divisors:
        renamed.insert(0, Renamed(rope.divisors(settings.family.rope_divisors, settings), is_exact=True))
    return Translation(renamed, tied)


def _require_a_place(stored: str, tying_key: str, settings: Settings) -> None:
    """Refuses a tied tensor that is stored on its own, in a family that llama.cpp runs only tied."""
    if settings.family.only.get(tying_key):
        raise MappingError(
            f"{stored} is stored and may differ from the embedding, which llama.cpp always takes in its place in this "
            f"family. If the two are the same, give --ignore {stored}."
        )


def _rules(settings: Settings) -> Iterator[tuple[str, TensorRule]]:
    """Each name in the file with its rule, in which the layer is filled in."""
    for name, rule in settings.family.tensors.items():
        for layer in map(str, range(settings.layers if "{layer}" in name else 1)):
            sources = [source.replace("{layer}", layer) for source in rule.sources]
            fused = rule.fused and rule.fused.replace("{layer}", layer)
            yield name.replace("{layer}", layer), replace(rule, sources=sources, fused=fused)


class _Supply:
    """The model's tensors, and what is wrong with those that were asked for."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._tensors = tensors
        self._positions = {name: position for position, name in enumerate(tensors)}
        self._unused = set(tensors)
        self._faults: dict[str, str] = {}
        # Where the tensor that was last taken stands in the model.
        self.last_position = 0

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def take(self, names: Sequence[str], shape: Shape) -> Tensor | None:
        """The first of these that the model has. None if that is at fault."""
        name = next((name for name in names if name in self), names[0])
        self._unused.discard(name)
        tensor = self._tensors.get(name)
        if tensor is None:
            self._faults[name] = "is missing"
        elif tensor.shape != shape:
            self._faults[name] = f"is {list(tensor.shape)}, but the config gives {list(shape)}"
        elif not dtypes.is_castable(tensor.dtype):
            self._faults[name] = f"is {dtypes.name(tensor.dtype)}, so it is quantized. Give a model of floats"
        else:
            self.last_position = self._positions[name]
            return replace(tensor, split=None)
        return None

    def require_all_fit(self) -> None:
        faults = self._faults | dict.fromkeys(sorted(self._unused), "has no place in llama.cpp's model of this config")
        if faults:
            problems = fold_remarks(faults)
            raise MappingError("These tensors and their config do not make a model that llama.cpp runs.", problems)


def _gather(name: str, rule: TensorRule, supply: _Supply, settings: Settings) -> Tensor | None:
    """One tensor of the file, with transformers' values. None if the supply has noted a fault."""
    shape = tuple(_length(axis, settings) for axis in rule.shape)
    if rule.fused is None:
        tensor = supply.take(rule.sources, shape)
    elif rule.fused not in supply:
        tensor = _stack_of_experts(name, rule, shape, supply)
    elif rule.half is None:
        tensor = supply.take([rule.fused], shape)
    else:
        both = supply.take([rule.fused], resized(shape, 1, 2 * shape[1]))
        tensor = _half_of_each_expert(both, rule.half) if both else None
    return replace(tensor, name=name) if tensor else None


def _length(axis: str | list[str], settings: Settings) -> int:
    return settings.size(axis) if isinstance(axis, str) else math.prod(map(settings.size, axis))


def _stack_of_experts(name: str, rule: TensorRule, shape: Shape, supply: _Supply) -> Tensor | None:
    # If an expert is missing, it is then named as its neighbours are.
    forms = [form for form in rule.sources if form.format(expert=0) in supply] or rule.sources
    taken = [supply.take([form.format(expert=number) for form in forms], shape[1:]) for number in range(shape[0])]
    experts = [expert for expert in taken if expert]
    if len(experts) < len(taken):
        return None
    if len({expert.dtype for expert in experts}) > 1:
        experts = [replace(expert, dtype=FLOAT32) for expert in experts]
    return joining.stacked(name, experts)


def _half_of_each_expert(both: Tensor, half: int) -> Tensor:
    rows = both.shape[1] // 2
    start = half * rows
    moves = [part.shifted(1, -start) for move in both.moves for part in move.writing(1, start, start + rows)]
    return replace(both, shape=resized(both.shape, 1, rows), moves=tuple(moves))


def _adjusted(tensor: Tensor, rule: TensorRule, settings: Settings) -> Renamed:
    family = settings.family
    has_one_axis = len(tensor.shape) == 1
    if rule.rotary and family.interleaves:
        tensor = rope.interleaved(tensor, settings.integer("head_dim"))
    if family.norm_offset and tensor.name.endswith("norm.weight"):
        moves = tuple(_plus(move, family.norm_offset) for move in tensor.moves)
        fills = tuple(Fill(fill.box, fill.value + family.norm_offset) for fill in tensor.fills)
        tensor = replace(tensor, moves=moves, fills=fills)
    return Renamed(tensor, is_exact=has_one_axis or rule.router)


def _plus(move: Move, offset: float) -> Move:
    """Where the mapping has just subtracted the offset, the stored value is taken, which saves two roundings."""
    if move.arithmetic[-1:] == (("add", -offset),):
        return move._replace(arithmetic=move.arithmetic[:-1])
    return move._replace(arithmetic=(*move.arithmetic, ("add", offset)))
