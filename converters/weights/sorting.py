"""Sorts a checkpoint's arrays into weights, training state and moving averages."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from converters.sources import Array, Checkpoint
from converters.weights import optimizers, replicas, statistics
from converters.weights.boxed import unbox_the_rest
from converters.weights.replicas import Replicas
from converters.weights.roles import Roles
from converters.weights.subtrees import Path, Subtree, arrays_of, as_tree, stored_path
from converters.weights.wrappers import walk

_SCHEDULE_FREE = (
    "The optimizer is schedule-free, so these weights are the point at which it takes gradients, and not the model "
    "to evaluate. Save optax.contrib.schedule_free_eval_params(opt_state, params), and export that."
)
_LOOKAHEAD = "The optimizer is lookahead, so its slow weights are the model, and the fast ones are training state."
_REPLICAS = "Dropped the leading axis of {}, along which pmap repeats the model for each device."
_ENSEMBLE = (
    "Every weight has a leading axis of {}, as after pmap or vmap. Its rows differ in {}, so they are taken for "
    "separate models and the axis stays. To export one, save it alone, as flax.jax_utils.unreplicate gives it."
)


class Sorted(NamedTuple):
    roles: Roles
    replicas: Replicas | None


def find_roles(arrays: Mapping[str, Array]) -> Roles:
    """Goes by metadata alone. The arrays in the result may lack a leading axis that pmap or vmap has added."""
    return _by_metadata(arrays).roles


def find_roles_in_one_replica(arrays: Mapping[str, Array]) -> Roles:
    """Drops pmap's axis. Only values tell it from an ensemble's, so where there is such an axis some are read."""
    roles, possible = _by_metadata(arrays)
    if possible is None:
        return roles
    roles.is_refined = True
    if unequal := possible.first_with_unequal_rows(arrays):
        roles.use(arrays)
        roles.notices.append(_ENSEMBLE.format(possible.count, unequal))
    else:
        roles.use(possible.first(arrays))
        roles.notices.append(_REPLICAS.format(possible.count))
    return roles


def find_former_roles(checkpoint: Checkpoint) -> Roles:
    """The roles that version 0.1.0 found: by places alone, and with pmap's axis."""
    arrays = dict(checkpoint.arrays)
    for name, path in checkpoint.former_paths.items():
        arrays[name] = replace(arrays[name], path=path, is_state=False, average_of=None)
    return walk(as_tree(arrays.values()))


def _by_metadata(arrays: Mapping[str, Array]) -> Sorted:
    if count := replicas.possible_count(arrays.values()):
        # A replicated step or loss scale is recognised only once it is a single number again.
        roles = _roles(as_tree(Replicas(count).first(arrays).values()))
        if possible := replicas.of_weights(count, roles, arrays):
            return Sorted(roles, possible)
    return Sorted(_roles(as_tree(arrays.values())), None)


def _roles(tree: Subtree) -> Roles:
    """The first walk goes by places. What it leaves of an optimizer or of stray statistics is then put right."""
    first = walk(tree)
    state = optimizers.overlooked(as_tree(arrays_of(first.weights)), first.state)
    roles = _walk_again(first, state, {}) if state else first

    stored_state = as_tree(roles.state)
    if optimizers.is_lookahead(stored_state):
        roles = _with_slow_weights(roles)
    placement = statistics.place(roles.weights)
    if placement.paths:
        roles = _walk_again(roles, placement.state, placement.paths)
    if optimizers.is_schedule_free(stored_state):
        roles.notices.append(_SCHEDULE_FREE)

    weights = unbox_the_rest(roles.weights)
    if weights is not first.weights:
        roles.is_refined = True
        roles.former_names = _changed_names(first.weights, weights)
    roles.weights = weights
    return roles


def _walk_again(earlier: Roles, state: set[str], moved: Mapping[str, Path]) -> Roles:
    """Walks the tree with some weights set aside as state and others moved, which may show more wrappers."""
    moved = {**earlier.moved, **moved}
    weights = arrays_of(earlier.weights)
    new_state = [array for array in weights if array.name in state]
    # The earlier state stays in the tree, since it shows which keys are wrappers.
    arrays = [*(array for array in weights if array.name not in state), *earlier.state]
    roles = walk([(moved.get(array.name) or stored_path(array), array) for array in arrays])

    known = {array.name: array for array in [*earlier.state, *new_state, *roles.state]}
    roles.weights = [(path, array) for path, array in roles.weights if array.name not in known]
    roles.state = list(known.values())
    roles.averages |= earlier.averages
    roles.notices = earlier.notices
    roles.moved = moved
    return roles


def _with_slow_weights(roles: Roles) -> Roles:
    """Lookahead keeps the model twice, under `fast` and `slow`."""
    by_path = dict(as_tree(arrays_of(roles.weights)))
    fast: set[str] = set()
    moved: dict[str, Path] = {}
    for path, array in by_path.items():
        if "slow" not in path:
            continue
        above, inside = path[: path.index("slow")], path[path.index("slow") + 1 :]
        twin = by_path.get((*above, "fast", *inside))
        if twin is None or twin.shape != array.shape:
            return roles
        fast.add(twin.name)
        moved[array.name] = above + inside
    if not moved:
        return roles
    roles.notices.append(_LOOKAHEAD)
    return _walk_again(roles, fast, moved)


def _changed_names(before: Subtree, after: Subtree) -> dict[str, str]:
    paths = {array.name: path for path, array in after}
    return {array.name: ".".join(path) for path, array in before if paths.get(array.name, path) != path}
