"""Pairs the moving averages in a .keras file with their weights.

The optimizer's variables are only numbered too. After its counters come the averages, in the order of the model's
trainable variables, so that order must be known for certain.
"""

from collections.abc import Iterator, Mapping
from itertools import dropwhile
from typing import NamedTuple

from converters.sources.base import Array
from converters.sources.keras.hdf5 import Group
from converters.sources.keras.layers import Layer, own_arrays

_OPTIMIZER, _INNER_OPTIMIZER = "optimizer", "inner_optimizer"


class Pairing(NamedTuple):
    # From the stored name of each average to that of its weight.
    weights: Mapping[str, str]
    # Why there are none, if the file may hold averages all the same.
    obstacle: str | None = None


class _Trainable(NamedTuple):
    array: Array
    is_frozen: bool


class _UnknownOrderError(Exception):
    pass


def pair(model: Layer, root: Group) -> Pairing:
    group = root.groups.get(_OPTIMIZER)
    if group is None:
        return Pairing({})
    optimizer = model.config.optimizer if model.config else None
    if optimizer is None:
        return Pairing({}, "it has no config that says whether its optimizer keeps moving averages")
    # Loss scaling wraps the real optimizer.
    optimizer = optimizer.under(_INNER_OPTIMIZER) or optimizer
    group = group.groups.get(_INNER_OPTIMIZER, group)
    if not optimizer.settings.get("use_ema"):
        return Pairing({})
    if optimizer.settings.get("gradient_accumulation_steps"):
        return Pairing({}, "its averages cannot be told from its accumulated gradients")
    try:
        trainable = list(_trainable(model, is_frozen=False))
    except _UnknownOrderError:
        return Pairing({}, "it has custom layers, so the order of its averages is not known")

    weights = [each.array for each in trainable if not each.is_frozen]
    averages = list(dropwhile(lambda array: not array.shape, own_arrays(group)))[: len(weights)]
    shapes = [weight.shape for weight in weights]
    if [average.shape for average in averages] != shapes:
        return Pairing({}, "its optimizer's variables do not have the shapes of the trainable weights")
    # A layer may have been frozen after the optimizer was built, and its average would then fit another layer.
    if not {each.array.shape for each in trainable if each.is_frozen}.isdisjoint(shapes):
        return Pairing({}, "frozen and trained weights have the same shapes, so an average could belong to either")
    return Pairing({average.name: weight.name for average, weight in zip(averages, weights, strict=True)})


def _trainable(layer: Layer, is_frozen: bool) -> Iterator[_Trainable]:
    """The variables that an optimizer could train, in Keras's order."""
    if layer.config:
        is_frozen = not layer.config.settings.get("trainable", not is_frozen)
    if layer.arrays and layer.variables is None:
        raise _UnknownOrderError
    for array, variable in zip(layer.arrays, layer.variables or (), strict=True):
        if variable.is_trained:
            yield _Trainable(array, is_frozen)

    children = list(filter(_has_arrays, layer.children))
    if len(children) > 1 and any(child.position is None for child in children):
        raise _UnknownOrderError
    for child in sorted(children, key=lambda child: child.position or 0):
        yield from _trainable(child, is_frozen)


def _has_arrays(layer: Layer) -> bool:
    return bool(layer.arrays) or any(map(_has_arrays, layer.children))
