"""Recognises training state. A name alone is never enough where a weight could have it too."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping

from converters.core import dtypes
from converters.sources import Array
from converters.sources.conventions import is_optimizer_name
from converters.support import limits
from converters.weights.slots import Slots
from converters.weights.subtrees import (
    COUNTER,
    Path,
    Subtree,
    is_array,
    is_counter,
    is_one_number,
    only_array,
    only_scalars,
)

_SETTING = re.compile(r"learning_rate|lr|(best_)?loss|loss_scale")
# Loss scaling, and big_vision's clock.
_RECORD_OF_NUMBERS = re.compile(r"(dynamic_)?loss_scal(e|er|ing)|dynamic_scale|grad_scaler|chrono")
_RANDOM = re.compile(r"(\w+_)?(p?rngs?|key)(_key)?")
_ONE_OF_SEVERAL_OPTIMIZERS = re.compile(r"(\w+_)?(opt|optim|optimi[sz]er)(_\w+)?")
_OPTAX_ADAM_MEMBERS = {"count", "mu", "nu"}
_T5X_STATE_MEMBERS = ("step", "param_states")


class AtAnyDepth:
    """Recognises the state and the moving averages that show as such wherever they lie in the tree."""

    def __init__(self, tree: Subtree) -> None:
        variables = {path: array for path, array in tree if not array.is_state}
        self._adam_states = _adam_states(variables)
        self._slots = Slots(variables)

    def averaged_weight(self, array: Array) -> str | None:
        """The stored name of the weight whose moving average this array is."""
        return self._slots.averaged.get(array.name, array.average_of)

    def is_state(self, path: Path, array: Array) -> bool:
        return (
            array.is_state
            or array.name in self._slots.state
            or _is_in_random_stream(path, array)
            or self._is_in_adam_state(path)
        )

    def _is_in_adam_state(self, path: Path) -> bool:
        if not self._adam_states:
            return False
        depths = range(min(len(path), limits.NESTING))
        return any(path[:depth] in self._adam_states for depth in depths)


def _is_in_random_stream(path: Path, array: Array) -> bool:
    """NNX keeps a key and a count under `rngs` in each module that draws random numbers."""
    return dtypes.is_integer(array.dtype) and any(key == "rngs" or key.endswith("_rngs") for key in path[:-1])


def _adam_states(paths: Collection[Path]) -> set[Path]:
    """The subtrees that hold exactly count, mu and nu, whatever they are called."""
    candidates = {path[: path.index("nu")] for path in paths if "nu" in path}
    members: dict[Path, set[str]] = defaultdict(set)
    for depth in {len(candidate) for candidate in candidates}:
        for path in paths:
            if len(path) > depth and path[:depth] in candidates:
                members[path[:depth]].add(path[depth])
    return {candidate for candidate, keys in members.items() if candidate and keys == _OPTAX_ADAM_MEMBERS}


def nested_optimizer_keys(tree: Subtree) -> set[str]:
    """The keys below the top, such as `opt_state`, that no module would have."""
    keys = {key for path, _ in tree for key in path[1:-1]}
    return {key for key in keys if "state" in key and is_optimizer_name(key)}


def has_params(siblings: Mapping[str, Subtree]) -> bool:
    """Whether one of the siblings is Linen's `params` collection, and not an array of that name."""
    return "params" in siblings and not is_array(siblings["params"])


def is_state(key: str, siblings: Mapping[str, Subtree], beside_params: bool, beside_optimizer: bool) -> bool:
    """Whether one of the subtrees at a wrapper's level is training state."""
    subtree = siblings[key]
    if key.isdecimal():
        return _is_counter_or_key(subtree) and not all(map(is_array, siblings.values()))
    if array := only_array(subtree):
        return _is_state_array(key, array, in_training=beside_params or beside_optimizer)
    if is_array(subtree):
        return False
    if _RECORD_OF_NUMBERS.fullmatch(key) and only_scalars(subtree):
        return True
    if _ONE_OF_SEVERAL_OPTIMIZERS.fullmatch(key):
        return _is_optimizer(key, siblings, beside_params)
    if key == "state" and "target" in siblings:
        return all(path[0] in _T5X_STATE_MEMBERS for path, _ in subtree)
    if key == "inner_state":
        # DiLoCo keeps each replica's own weights and optimizer there, and the model in `params`.
        return beside_params and "outer_opt_state" in siblings
    return key == "nnx_aux"


def _is_optimizer(key: str, siblings: Mapping[str, Subtree], beside_params: bool) -> bool:
    """A module may be called `opt` too, so an optimizer must show by its place or by its step count."""
    is_beside_weights = any(name != key and not only_scalars(other) for name, other in siblings.items())
    if not is_beside_weights:
        return False
    if is_optimizer_name(key) and ("state" in key or beside_params or "model" in siblings):
        return True
    return any(is_counter(path, array) for path, array in siblings[key])


def _is_counter_or_key(element: Subtree) -> bool:
    """Whether an element of a tuple, which has no name to go by, is a random key or numbers that include a count."""
    has_integer = False
    for _, array in element:
        is_key = array.shape == (2,) and dtypes.name(array.dtype) == "uint32"
        if not (is_key or is_one_number(array)):
            return False
        has_integer |= dtypes.is_integer(array.dtype)
    return has_integer


def is_random_key(key: str, array: Array) -> bool:
    return bool(_RANDOM.fullmatch(key)) and dtypes.name(array.dtype) == "uint32"


def _is_state_array(key: str, array: Array, in_training: bool) -> bool:
    """A float called `step` or `lr` may be learned, unless it lies in a training state."""
    is_single = array.shape in ((), (1,))
    if is_single and COUNTER.fullmatch(key):
        return in_training or dtypes.is_integer(array.dtype)
    if is_single and _SETTING.fullmatch(key):
        return in_training
    return is_random_key(key, array)
