"""Recognises training state. A name alone is never enough where a weight could have it too."""

import re
from collections import defaultdict
from collections.abc import Mapping

from converters.core import dtypes
from converters.sources import Array
from converters.sources.conventions import is_optimizer_name
from converters.support import limits
from converters.weights.subtrees import BOXES, Path, Subtree, is_leaf, only_scalars

_COUNTER = re.compile(r"(global_|train_|num_|n_)?(steps?|epochs?|iterations?|count)|save_counter|version")
_SETTING = re.compile(r"learning_rate|lr|(best_)?loss")
_ADAM_POWER = re.compile(r"beta[12]_power(_[0-9]+)?")
_RANDOM = re.compile(r"(\w+_)?(p?rngs?|key)(_key)?")
_ONE_OF_SEVERAL_OPTIMIZERS = re.compile(r"(\w+_)?(opt|optim|optimi[sz]er)(_\w+)?")
_SLOT = re.compile(
    r"(Adam|Nadam|Adamax|Adagrad|Adadelta|Adafactor|Ftrl|LAMB|LARS|Momentum|Optimizer|ProximalAdagrad|RMSProp)\w*"
    r"|adam_[mv]|[mv]|vhat|momentum|accumulator|rms|biased|local_step"
)
_AVERAGE_SLOT = "ExponentialMovingAverage"


class Anywhere:
    """State that shows as such at any depth."""

    def __init__(self, tree: Subtree) -> None:
        self._variables = {path: array for path, array in tree if not array.is_state}
        self._adam_states = _adam_states(self._variables)

    def averaged(self, path: Path, array: Array) -> str | None:
        """The name of the array whose moving average this is."""
        owner = self._slot_owner(path) if path[-1] == _AVERAGE_SLOT else None
        return owner.name if owner else array.average_of

    def is_state(self, path: Path, array: Array) -> bool:
        return bool(
            array.is_state
            or self._is_slot(path)
            or (not array.shape and _ADAM_POWER.fullmatch(path[-1]))
            or (dtypes.is_integer(array.dtype) and any(key == "rngs" or key.endswith("_rngs") for key in path[:-1]))
            or (self._adam_states and any(path[:n] in self._adam_states for n in range(min(len(path), limits.NESTING))))
        )

    def _is_slot(self, path: Path) -> bool:
        # A lone `v` is attention's.
        is_named = _SLOT.fullmatch(path[-1]) and (path[-1] != "v" or (*path[:-1], "m") in self._variables)
        return bool(is_named and self._slot_owner(path))

    def _slot_owner(self, path: Path) -> Array | None:
        """TensorFlow 1 names a slot after its variable, perhaps inside a scope of the optimizer's."""
        if path not in self._variables or "/" not in self._variables[path].name:
            return None
        owners = (self._variables.get(path[start:-1]) for start in range(min(len(path) - 1, limits.NESTING)))
        return next(filter(None, owners), None)


def _adam_states(tree: Mapping[Path, Array]) -> set[Path]:
    """Subtrees of exactly count, mu and nu, whatever they are called."""
    parents = {path[: path.index("nu")] for path in tree if "nu" in path}
    members: dict[Path, set[str]] = defaultdict(set)
    for length in {len(parent) for parent in parents}:
        for path in tree:
            if len(path) > length and path[:length] in parents:
                members[path[:length]].add(path[length])
    return {parent for parent, keys in members.items() if parent and keys == {"count", "mu", "nu"}}


def optimizer_states(tree: Subtree) -> set[str]:
    """The keys below the top that no module would have."""
    keys = {key for path, _ in tree for key in path[1:-1]}
    return {key for key in keys if "state" in key and is_optimizer_name(key)}


def is_state(key: str, siblings: Mapping[str, Subtree], has_params: bool, in_training: bool) -> bool:
    """Whether one of the subtrees at a wrapper's level is state."""
    subtree = siblings[key]
    if is_leaf(subtree):
        return len(subtree) == 1 and _is_state_leaf(key, subtree[0][1], in_training)
    if _ONE_OF_SEVERAL_OPTIMIZERS.fullmatch(key):
        is_beside_weights = any(name != key and not only_scalars(other) for name, other in siblings.items())
        is_in_place = is_optimizer_name(key) and ("state" in key or has_params or "model" in siblings)
        return is_beside_weights and (is_in_place or any(_counts(path, array) for path, array in subtree))
    if key == "state" and "target" in siblings:
        return all(path[0] in ("step", "param_states") for path, _ in subtree)
    return key == "nnx_aux"


def is_random_key(key: str, subtree: Subtree) -> bool:
    return len(subtree) == 1 and is_leaf(subtree) and _is_key(key, subtree[0][1])


def _is_key(key: str, array: Array) -> bool:
    return bool(_RANDOM.fullmatch(key)) and dtypes.name(array.dtype) == "uint32"


def _counts(path: Path, array: Array) -> bool:
    keys = [key.lstrip("_") for key in path if key not in BOXES]
    return not array.shape and dtypes.is_integer(array.dtype) and any(map(_COUNTER.fullmatch, keys[-1:]))


def _is_state_leaf(key: str, array: Array, in_training: bool) -> bool:
    if array.shape in ((), (1,)) and _COUNTER.fullmatch(key):
        return in_training or dtypes.is_integer(array.dtype)
    return _is_key(key, array) or (in_training and array.shape in ((), (1,)) and bool(_SETTING.fullmatch(key)))
