"""Tells a model's weights from what training keeps around them, by position and structure."""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from converters.core import dtypes
from converters.sources import Array
from converters.sources.conventions import is_average_name, is_optimizer_name
from converters.support import limits
from converters.weights import state
from converters.weights.subtrees import (
    BOXES,
    COLLECTIONS,
    Path,
    Subtree,
    children,
    has_subtree,
    is_leaf,
    only_scalars,
    under,
)

_TRAINING_STATES = ("state", "train_state", "model_state")
# Wrappers only if nothing but training state lies beside them.
_LONE_WRAPPERS = {"base", "target", "variables", *_TRAINING_STATES}
# No module has these names, so a `value` below one is a box.
_PARAMETERS = {"kernel", "bias", "scale", "embedding", "mean", "var"}
_EMA = re.compile(r"^ema_|_ema$")


@dataclass
class Sorted:
    # By their path without wrappers. Several arrays may share one, which is reported if it matters.
    weights: Subtree = field(default_factory=list)
    state: list[Array] = field(default_factory=list)
    # The floats in `state` that only their place marks as such.
    doubtful: list[Array] = field(default_factory=list)
    # By the stored name of the weight that each follows.
    averages: dict[str, Array] = field(default_factory=dict)
    # The weights themselves were saved as a moving average.
    is_average: bool = False


class _Level(NamedTuple):
    depth: int
    beside_optimizer: bool
    in_collection: bool


def sort_arrays(arrays: Mapping[str, Array]) -> Sorted:
    result = Sorted()
    tree = [(array.path or tuple(array.name.split(".")), array) for array in arrays.values()]
    anywhere = state.Anywhere(tree)
    rest: Subtree = []
    for path, array in tree:
        if followed := anywhere.averaged(path, array):
            result.averages[followed] = array
        elif anywhere.is_state(path, array):
            result.state.append(array)
        else:
            rest.append((path, array))
    beside_optimizer = any(map(is_optimizer_name, {path[0] for path, _ in tree if len(path) > 1}))
    unwrapped = _unwrap(rest, result, _Level(0, beside_optimizer, False))
    nested = state.optimizer_states(unwrapped)
    for path, array in unwrapped:
        if nested.isdisjoint(path[1:-1]):
            result.weights.append((path, array))
        else:
            result.state.append(array)
    return result


def _unwrap(tree: Subtree, result: Sorted, level: _Level) -> Subtree:
    """The weights in the tree, by their paths inside any wrappers. All else goes into the result."""
    if level.depth > limits.NESTING or any(not path for path, _ in tree):
        return tree
    siblings = children(tree)
    has_params = "params" in siblings and not is_leaf(siblings["params"])
    kept = _without_state(siblings, result, has_params, level)
    beside_optimizer = level.beside_optimizer or any(map(is_optimizer_name, siblings.keys() - kept.keys()))
    averages = {key: kept.pop(key) for key in list(kept) if _may_be_average(key, siblings) and len(kept) > 1}

    weights: Subtree = []
    plain: Subtree = []
    for key, subtree in kept.items():
        inside = _Level(level.depth + 1, is_optimizer_name(key), level.in_collection or key in COLLECTIONS)
        is_holder = has_subtree(subtree, "params") or _holds_model(key, subtree)
        is_wrapper = key in _LONE_WRAPPERS or is_average_name(key) or (key == "model" and beside_optimizer)
        if is_leaf(subtree):
            plain += under(key, subtree)
        elif key in COLLECTIONS or (len(kept) == 1 and (is_wrapper or is_holder)):
            result.is_average |= is_average_name(key)
            weights += _unwrap(subtree, result, inside)
        elif is_holder and _is_training_state(subtree):
            weights += under(key, _unwrap(subtree, result, inside))
        else:
            plain += under(key, subtree)
    weights += _unbox(plain)
    for key, subtree in averages.items():
        if not _pair_averages(key, subtree, weights, result, level.depth):
            weights += _unbox(under(key, subtree))
    return weights


def _without_state(siblings: dict[str, Subtree], result: Sorted, has_params: bool, level: _Level) -> dict[str, Subtree]:
    # Whatever is learned lies inside `params`, so single numbers beside it are a record of the training.
    is_outermost = not level.in_collection and (
        has_params or any(has_subtree(siblings.get(key, []), "params") for key in _TRAINING_STATES)
    )
    kept = {}
    for key, subtree in siblings.items():
        if key in COLLECTIONS:
            is_state = False
        elif level.in_collection and not has_params:
            is_state = state.is_random_key(key, subtree)
        else:
            is_state = state.is_state(key, siblings, has_params, has_params or level.beside_optimizer)
            if not is_state and is_outermost and only_scalars(subtree) and not has_subtree(subtree, "params"):
                is_state = True
                result.doubtful += [array for _, array in subtree if dtypes.is_castable(array.dtype)]
        if is_state:
            result.state += [array for _, array in subtree]
        else:
            kept[key] = subtree
    return kept


def _holds_model(key: str, subtree: Subtree) -> bool:
    """T5X, old Flax and early NNX keep the weights inside the optimizer."""
    return is_optimizer_name(key) and has_subtree(subtree, "target", "model")


def _is_training_state(subtree: Subtree) -> bool:
    keys = {path[0] for path, _ in subtree}
    return keys <= set(COLLECTIONS) or "step" in keys or any(map(is_optimizer_name, keys))


def _unbox(tree: Subtree) -> Subtree:
    """A weight that is merely called `value` has neighbours, or is an exception in its tree."""
    parents = {path[:-1] for path, _ in tree if len(path) > 1 and path[-1] in BOXES}
    lengths = set(map(len, parents))
    members = Counter(path[:length] for path, _ in tree for length in lengths if path[:length] in parents)
    boxes = {parent for parent in parents if members[parent] == 1}
    if 2 * len(boxes) <= len(tree):
        boxes = {box for box in boxes if box[-1] in _PARAMETERS}
    return [(path[:-1] if path[:-1] in boxes else path, array) for path, array in tree] if boxes else tree


def _may_be_average(key: str, siblings: Collection[str]) -> bool:
    stem = _EMA.sub("", key)
    return is_average_name(key) or (stem != key and stem in siblings)


def _pair_averages(key: str, subtree: Subtree, weights: Subtree, result: Sorted, depth: int) -> bool:
    """A subtree is a moving average only if it mirrors the weights, or just one subtree of them."""
    inside = Sorted()
    averages, originals = _unwrap(subtree, inside, _Level(depth + 1, True, False)), dict(weights)

    def mirrors(root: Path) -> bool:
        paired = [(originals[root + path], array) for path, array in averages if root + path in originals]
        unpaired = (array for path, array in averages if root + path not in originals)
        are_alike = all(weight.shape == array.shape or weight.damage or array.damage for weight, array in paired)
        return bool(paired) and are_alike and all(math.prod(a.shape) == 1 and not a.damage for a in unpaired)

    roots = [root for root in [(_EMA.sub("", key),), ()] if mirrors(root)][:1]
    roots = roots or list(filter(mirrors, {path[:1] for path in originals}))
    if len(roots) != 1:
        return False
    for path, array in averages:
        if weight := originals.get(roots[0] + path):
            result.averages[weight.name] = array
        else:
            result.state.append(array)
    result.state += [*inside.state, *inside.averages.values()]
    return True
