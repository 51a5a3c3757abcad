"""Tells a model's weights from what training keeps around them, by position and structure.

A wrapper is a key that is no part of the model, such as `state` and `params` in `state.params.dense.kernel`. The tree
is walked from the top, one level of wrappers at a time, and the training state at each level is set aside.
"""

from typing import NamedTuple

from converters.core import dtypes
from converters.sources.conventions import is_average_name, is_optimizer_name
from converters.support import limits, memory
from converters.weights import optimizers, state
from converters.weights.averages import may_be_average, mirrored_root
from converters.weights.boxed import unbox
from converters.weights.roles import Roles
from converters.weights.subtrees import (
    COLLECTIONS,
    Subtree,
    arrays_of,
    children,
    has_subtree,
    is_array,
    only_array,
    only_scalars,
    under,
)

_TRAINING_STATES = ("state", "train_state", "model_state")
# Wrappers only if nothing but training state lies beside them.
_LONE_WRAPPERS = {"base", "target", "variables", *_TRAINING_STATES}
# The copies of an array's path that the walk holds at once.
_BYTES_PER_ARRAY = 500

Siblings = dict[str, Subtree]


class _Level(NamedTuple):
    """Where in the tree the walk is."""

    depth: int
    beside_optimizer: bool
    # Somewhere below `params` or `batch_stats`.
    in_collection: bool

    def inside(self, key: str) -> "_Level":
        return _Level(self.depth + 1, is_optimizer_name(key), self.in_collection or key in COLLECTIONS)


def walk(tree: Subtree) -> Roles:
    """Sorts the arrays into weights, training state and moving averages, as far as their places show."""
    memory.require(len(tree) * _BYTES_PER_ARRAY)
    roles = Roles()

    at_any_depth = state.AtAnyDepth(tree)
    undecided: Subtree = []
    for path, array in tree:
        if weight_name := at_any_depth.averaged_weight(array):
            roles.averages[weight_name] = array
        elif at_any_depth.is_state(path, array):
            roles.state.append(array)
        else:
            undecided.append((path, array))

    top_keys = {path[0] for path, _ in tree if len(path) > 1}
    top = _Level(depth=0, beside_optimizer=any(map(is_optimizer_name, top_keys)), in_collection=False)
    unwrapped = _unwrap(undecided, roles, top)

    optimizer_keys = state.nested_optimizer_keys(unwrapped)
    for path, array in unwrapped:
        if optimizer_keys.isdisjoint(path[1:-1]):
            roles.weights.append((path, array))
        else:
            roles.state.append(array)
    return roles


def _unwrap(tree: Subtree, roles: Roles, level: _Level) -> Subtree:
    """The weights in the tree, by their paths inside any wrappers. All other arrays are added to `roles`."""
    if level.depth > limits.NESTING or any(not path for path, _ in tree):
        return tree
    siblings = children(tree)
    kept = _set_state_aside(siblings, roles, level)
    state_keys = siblings.keys() - kept.keys()
    beside_optimizer = level.beside_optimizer or any(map(is_optimizer_name, state_keys))

    possible_averages: Siblings = {}
    for key in list(kept):
        # The last subtree stays, since a checkpoint may hold nothing but the average.
        if len(kept) > 1 and may_be_average(key, siblings):
            possible_averages[key] = kept.pop(key)

    weights: Subtree = []
    modules: Subtree = []
    for key, subtree in kept.items():
        if is_array(subtree):
            modules += under(key, subtree)
        elif key in COLLECTIONS or (len(kept) == 1 and _is_lone_wrapper(key, subtree, beside_optimizer)):
            roles.is_average |= is_average_name(key)
            weights += _unwrap(subtree, roles, level.inside(key))
        elif _holds_model(key, subtree) and _is_training_state(subtree):
            # One of several models, such as an actor and a critic, so its key stays in the names.
            weights += under(key, _unwrap(subtree, roles, level.inside(key)))
        else:
            modules += under(key, subtree)
    weights += unbox(modules)

    for key, subtree in possible_averages.items():
        is_average = _pair_with_weights(key, subtree, weights, roles, level)
        if not is_average:
            weights += unbox(under(key, subtree))
    return weights


def _set_state_aside(siblings: Siblings, roles: Roles, level: _Level) -> Siblings:
    """Adds the siblings that are training state to `roles`, and gives the others."""
    beside_params = state.has_params(siblings)
    beside_training_state = any(has_subtree(siblings.get(key, []), "params") for key in _TRAINING_STATES)
    is_outside_model = not level.in_collection and (beside_params or beside_training_state)
    is_among_modules = level.in_collection and not beside_params

    optimizer_keys = set() if is_among_modules else optimizers.unknown_states(siblings)

    kept = {}
    for key, subtree in siblings.items():
        if key in COLLECTIONS:
            is_state = False
        elif is_among_modules:
            array = only_array(subtree)
            is_state = array is not None and state.is_random_key(key, array)
        elif key in optimizer_keys or state.is_state(key, siblings, beside_params, level.beside_optimizer):
            is_state = True
        elif is_outside_model and only_scalars(subtree) and not has_subtree(subtree, "params"):
            # Whatever is learned lies inside `params`, so single numbers beside it are a record of the training.
            is_state = True
            roles.doubtful += [array for array in arrays_of(subtree) if dtypes.is_castable(array.dtype)]
        else:
            is_state = False

        if is_state:
            roles.state += arrays_of(subtree)
        else:
            kept[key] = subtree
    return kept


def _is_lone_wrapper(key: str, subtree: Subtree, beside_optimizer: bool) -> bool:
    """Whether a key that has only training state beside it is a wrapper, and not the model's one module."""
    if key in _LONE_WRAPPERS or is_average_name(key):
        return True
    if key == "model" and beside_optimizer:
        return True
    return _holds_model(key, subtree)


def _holds_model(key: str, subtree: Subtree) -> bool:
    if has_subtree(subtree, "params"):
        return True
    # T5X, old Flax and early NNX keep the weights inside the optimizer.
    return is_optimizer_name(key) and has_subtree(subtree, "target", "model")


def _is_training_state(subtree: Subtree) -> bool:
    keys = {path[0] for path, _ in subtree}
    return keys <= set(COLLECTIONS) or "step" in keys or any(map(is_optimizer_name, keys))


def _pair_with_weights(key: str, subtree: Subtree, weights: Subtree, roles: Roles, level: _Level) -> bool:
    """Adds the subtree to `roles` as a moving average if it mirrors the weights, and says whether it does."""
    inner_roles = Roles()
    averages = _unwrap(subtree, inner_roles, _Level(level.depth + 1, beside_optimizer=True, in_collection=False))
    weights_by_path = dict(weights)
    root = mirrored_root(key, averages, weights_by_path)
    if root is None:
        return False
    for path, array in averages:
        if weight := weights_by_path.get(root + path):
            roles.averages[weight.name] = array
        else:
            roles.state.append(array)
    roles.state += [*inner_roles.state, *inner_roles.averages.values()]
    return True
