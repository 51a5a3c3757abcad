"""Tells a model's weights from what training keeps around them, by position and structure."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from converters import dtypes, limits
from converters.sources import Array
from converters.sources.conventions import is_average_name, is_optimizer_name

Path = tuple[str, ...]
Tree = dict[Path, Array]
Leaves = list[tuple[Path, Array]]

_COLLECTIONS = ("params", "batch_stats")
# Wrappers only if nothing but training state lies beside them.
_LONE_WRAPPERS = {"base", "target", "state", "train_state", "model_state", "variables", "ema"}
_BOXES = {"value", "raw_value"}
_COUNTER = re.compile(r"(global_|train_|num_|n_)?(steps?|epochs?|iterations?|count)|save_counter|version")
_SETTING = re.compile(r"beta[12]_power(_[0-9]+)?|learning_rate|lr|(best_)?loss")
_RANDOM = re.compile(r"(\w+_)?(p?rngs?|key)(_key)?")
_SLOT = re.compile(
    r"(Adam|Nadam|Adamax|Adagrad|Adadelta|Adafactor|Ftrl|LAMB|LARS|Momentum|Optimizer|ProximalAdagrad|RMSProp)\w*"
    r"|adam_[mv]|[mv]|vhat|momentum|accumulator|rms|biased|local_step"
)
_AVERAGE_SLOT = "ExponentialMovingAverage"


@dataclass
class Sorted:
    # By their path without wrappers. Several arrays may share one, which is reported if it matters.
    weights: Leaves = field(default_factory=list)
    state: list[Array] = field(default_factory=list)
    # By the stored name of the weight that each follows.
    averages: dict[str, Array] = field(default_factory=dict)


def sort_arrays(arrays: Mapping[str, Array]) -> Sorted:
    result = Sorted()
    paths = [(array.path or tuple(array.name.split(".")), array) for array in arrays.values()]
    variables = {path: array for path, array in paths if not array.is_state}
    adam_states = _adam_states(variables)
    rest: Leaves = []
    for path, array in paths:
        original = _slot_owner(path, variables)
        if followed := array.average_of or (original.name if original and path[-1] == _AVERAGE_SLOT else None):
            result.averages[followed] = array
        elif array.is_state or original or _is_random_stream(path, array) or _lies_under(path, adam_states):
            result.state.append(array)
        else:
            rest.append((path, array))
    beside_optimizer = any(is_optimizer_name(path[0]) for path, _ in paths if len(path) > 1)
    result.weights = _unwrap(rest, result, beside_optimizer, 0)
    return result


def _slot_owner(path: Path, variables: Tree) -> Array | None:
    """TensorFlow 1 names a slot after its variable, perhaps inside a scope of the optimizer's."""
    if path in variables and (path[-1] == _AVERAGE_SLOT or _SLOT.fullmatch(path[-1])):
        for start in range(min(len(path) - 1, limits.NESTING)):
            if (owner := variables.get(path[start:-1])) and "/" in variables[path].name:
                return owner
    return None


def _is_random_stream(path: Path, array: Array) -> bool:
    return any(key == "rngs" or key.endswith("_rngs") for key in path[:-1]) and dtypes.is_integer(array.dtype)


def _adam_states(tree: Tree) -> set[Path]:
    """Subtrees of exactly count, mu and nu, whatever they are called."""
    parents = {path[: path.index("nu")] for path in tree if "nu" in path}
    members: dict[Path, set[str]] = defaultdict(set)
    for length in {len(parent) for parent in parents}:
        for path in tree:
            if len(path) > length and path[:length] in parents:
                members[path[:length]].add(path[length])
    return {parent for parent, keys in members.items() if parent and keys == {"count", "mu", "nu"}}


def _lies_under(path: Path, parents: set[Path]) -> bool:
    return bool(parents) and any(path[:length] in parents for length in range(min(len(path), limits.NESTING)))


def _children(leaves: Leaves) -> dict[str, Leaves]:
    children: dict[str, Leaves] = defaultdict(list)
    for path, array in leaves:
        if path:
            children[path[0]].append((path[1:], array))
    return dict(children)


def _is_leaf(subtree: Leaves) -> bool:
    return any(not path for path, _ in subtree) or (len(subtree) == 1 and subtree[0][0] in [(box,) for box in _BOXES])


def _has_subtree(subtree: Leaves, *keys: str) -> bool:
    return any(len(path) > 1 and path[0] in keys and path[1] not in _BOXES for path, _ in subtree)


def _only_scalars(subtree: Iterable[tuple[Path, Array]]) -> bool:
    return all(math.prod(array.shape) == 1 and not array.damage for _, array in subtree)


def _unwrap(leaves: Leaves, result: Sorted, beside_optimizer: bool, depth: int) -> Leaves:
    """The weights among the leaves, by their paths inside any wrappers. All else goes into the result."""
    if depth > limits.NESTING or any(not path for path, _ in leaves):
        return leaves
    children = _children(leaves)
    has_params = "params" in children and not _is_leaf(children["params"])
    kept: dict[str, Leaves] = {}
    for key, subtree in children.items():
        if key not in _COLLECTIONS and _is_state(key, subtree, children, has_params or beside_optimizer, has_params):
            result.state += [array for _, array in subtree]
            beside_optimizer |= is_optimizer_name(key)
        else:
            kept[key] = subtree
    averages = {key: kept.pop(key) for key in list(kept) if is_average_name(key) and len(kept) > 1}

    weights: Leaves = []
    plain: Leaves = []
    for key, subtree in kept.items():
        is_holder = not _is_leaf(subtree) and (_has_subtree(subtree, "params") or _holds_model(key, subtree))
        is_alone = len(kept) == 1 and (key in _LONE_WRAPPERS or (key == "model" and beside_optimizer) or is_holder)
        if not _is_leaf(subtree) and (is_alone or (key in _COLLECTIONS and (has_params or key != "params"))):
            weights += _unwrap(subtree, result, is_optimizer_name(key), depth + 1)
        elif is_holder and _is_training_state(subtree):
            weights += [((key, *path), array) for path, array in _unwrap(subtree, result, False, depth + 1)]
        else:
            plain += [((key, *path), array) for path, array in subtree]
    weights += _unbox(plain)
    for key, subtree in averages.items():
        if not _pair_averages(subtree, weights, result, depth):
            weights += _unbox([((key, *path), array) for path, array in subtree])
    return weights


def _holds_model(key: str, subtree: Leaves) -> bool:
    """T5X, old Flax and early NNX keep the weights inside the optimizer."""
    return is_optimizer_name(key) and _has_subtree(subtree, "target", "model")


def _is_training_state(subtree: Leaves) -> bool:
    keys = {path[0] for path, _ in subtree}
    return keys <= set(_COLLECTIONS) or "step" in keys or any(map(is_optimizer_name, keys))


def _is_state(key: str, subtree: Leaves, siblings: dict[str, Leaves], in_training: bool, has_params: bool) -> bool:
    if _is_leaf(subtree):
        return len(subtree) == 1 and _is_state_leaf(key, subtree[0][1], in_training, has_params)
    if is_optimizer_name(key):
        others = any(name != key and not _only_scalars(leaves) for name, leaves in siblings.items())
        looks_like_state = "state" in key or any(_only_scalars([leaf]) for leaf in subtree)
        return others and (looks_like_state or has_params or "model" in siblings)
    if key == "state" and "target" in siblings:
        return all(path[0] in ("step", "param_states") for path, _ in subtree)
    return key == "nnx_aux" or (has_params and _only_scalars(subtree))


def _is_state_leaf(key: str, array: Array, in_training: bool, has_params: bool) -> bool:
    if _RANDOM.fullmatch(key) and dtypes.name(array.dtype) == "uint32":
        return True
    if array.shape not in ((), (1,)):
        return False
    if _COUNTER.fullmatch(key):
        return in_training or dtypes.is_integer(array.dtype)
    if _SETTING.fullmatch(key):
        return in_training or key.startswith("beta")
    # Whatever is learned lies inside `params`.
    return has_params and not array.shape and not array.damage


def _unbox(leaves: Leaves) -> Leaves:
    """NNX puts every array into a box with one key. A weight that is merely called `value` has neighbours."""
    neighbours = Counter(path[:length] for path, _ in leaves for length in range(1, min(len(path), limits.NESTING)))
    boxed = [len(path) > 1 and path[-1] in _BOXES and neighbours[path[:-1]] == 1 for path, _ in leaves]
    if 2 * sum(boxed) <= len(leaves):
        return leaves
    return [(path[:-1] if is_boxed else path, array) for (path, array), is_boxed in zip(leaves, boxed, strict=True)]


def _pair_averages(subtree: Leaves, weights: Leaves, result: Sorted, depth: int) -> bool:
    """A subtree is a moving average only if it mirrors the weights, or one subtree of them."""
    inside = Sorted()
    averages = _unwrap(subtree, inside, True, depth + 1)
    originals = dict(weights)
    for root in [(), *dict.fromkeys(path[:1] for path in originals)]:
        pairs = {originals[root + path].name: array for path, array in averages if root + path in originals}
        unpaired = [(path, array) for path, array in averages if root + path not in originals]
        if pairs and _only_scalars(unpaired):
            result.averages |= pairs
            result.state += [*inside.state, *inside.averages.values(), *(array for _, array in unpaired)]
            return True
    return False
