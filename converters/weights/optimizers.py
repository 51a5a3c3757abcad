"""Recognises an optimizer's state by what it holds, whatever it is called and wherever it lies."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from converters.core import dtypes
from converters.core.boxes import Shape
from converters.sources import Array
from converters.sources.conventions import is_average_name
from converters.weights.subtrees import (
    Path,
    Subtree,
    below,
    children,
    is_counter,
    is_one_number,
    stored_path,
    without_box,
)


class _Record(NamedTuple):
    """The fields of one kind of state. An optional one may be empty, or a state that is set aside by itself."""

    required: tuple[str, ...]
    optional: tuple[str, ...]

    @classmethod
    def of(cls, required: str, optional: str = "") -> "_Record":
        return cls(tuple(required.split()), tuple(optional.split()))

    def fits(self, keys: set[str]) -> bool:
        return keys.issuperset(self.required) and keys.issubset(self.required + self.optional)


# Each starts with its rarest field, by which it is looked for.
_RECORDS = [
    # optax's optimizers
    _Record.of("trace"),
    _Record.of("nu", "mu count nu_max count_m2 m1 m2 hessian_fn_state"),
    _Record.of("mu count", "ns_coeffs"),
    _Record.of("sum_of_squares"),
    _Record.of("e_g e_x"),
    _Record.of("t m n", "v g"),
    _Record.of("v_row v_col v count"),
    _Record.of("prev_updates step_sizes"),
    _Record.of("previous_gradient", "is_initial_step"),
    _Record.of("diff_params_memory diff_updates_memory weights_memory count params updates"),
    _Record.of("grad learning_rate value", "info"),
    _Record.of("init_params", "is_init_step max_dist sum_sq_norm_grads grad_sum_of_squares"),
    _Record.of("weighted_sq_norm_grads init_params estim_sq_dist"),
    _Record.of("exp_avg count", "exp_avg_sq grad_sum params0 estim_lr numerator_weighted barf gamma lb"),
    _Record.of("grad_sum_sq count s x0"),
    _Record.of("init_particles cumulative_gradients scale subgradients reward"),
    # optax's wrappers and other transformations
    _Record.of("hyperparams count", "hyperparams_states inner_state"),
    _Record.of("mini_step gradient_step", "acc_grads inner_opt_state skip_state"),
    _Record.of("notfinite_count last_finite total_notfinite", "inner_state"),
    _Record.of("steps_since_sync", "fast_state opt_state adv_state cache"),
    _Record.of("weight_sum z", "b1 step_count max_lr base_optimizer_state"),
    _Record.of("x0 count r m v s", "base_optimizer_state"),
    _Record.of("projector count", "base_optimizer_state"),
    _Record.of("plateau_count scale best_value", "cooldown_count count avg_value"),
    _Record.of("micro_step ready", "avg_grad mean_grads sum_sq_diff_grads"),
    _Record.of("mean_grads_ema variance_grads_ema count ema_decay"),
    _Record.of("grad_acc count"),
    _Record.of("ema count"),
    _Record.of("found_nan"),
    _Record.of("rng_key", "count"),
    # Sonnet's optimizers
    _Record.of("accumulated_momentum"),
    # Loss scaling in Flax and TensorFlow
    _Record.of("fin_steps scale"),
    _Record.of("good_steps current_loss_scale"),
]
_RAREST_FIELDS = {record.required[0] for record in _RECORDS}
# A model's modules may have these names too.
_COMMON_WORDS = {"trace", "mu", "nu", "ema", "count", "t", "m", "n", "v", "g", "init_params"}
_LAYER_LEAVES = {("kernel",), ("weight",)}

# What a training loop without an optimizer library keeps beside `params`.
_SLOT_NAMES = {"m", "v", "mu", "nu", "momentum", "momentums", "velocity", "velocities", "grads", "grad_accum"}
# A copy of the weights below one of these is a model.
_MODEL_NAMES = {"params", "model", "target", "target_params", "teacher"}
# Each sibling is compared with each other one, and a container of training state has few.
_MOST_SIBLINGS = 16


def overlooked(weights: Subtree, state: Sequence[Array]) -> set[str]:
    """The stored names of the optimizers' arrays among what was taken for weights, given by their stored paths."""
    names = _known_states(weights)
    if names:
        state = [*state, *(array for _, array in weights if array.name in names)]
        weights = [(path, array) for path, array in weights if array.name not in names]
    return names | _stray_counters(weights, state)


def _known_states(tree: Subtree) -> set[str]:
    """The stored names of the arrays in subtrees that have the fields of a known optimizer's state."""
    suspects = [path for path, _ in tree if not _RAREST_FIELDS.isdisjoint(path)]
    nodes = {path[:depth] for path in suspects for depth, key in enumerate(path) if depth and key in _RAREST_FIELDS}
    # Whatever lies inside Linen's `params` is learned.
    nodes = {node for node in nodes if "params" not in node}
    fitting = {node: subtree for node, subtree in below(nodes, tree).items() if _fits_a_record(subtree)}
    others = _Others(tree, fitting)
    names: set[str] = set()
    for subtree in fitting.values():
        could_be_modules = _COMMON_WORDS.issuperset(path[0] for path, _ in subtree)
        if not could_be_modules or others.are_followed_by(subtree):
            names.update(array.name for _, array in subtree)
    return names


def _fits_a_record(subtree: Subtree) -> bool:
    keys = {path[0] for path, _ in subtree}
    return any(record.fits(keys) for record in _RECORDS)


class _Others:
    """The arrays outside all subtrees that may be state."""

    def __init__(self, tree: Subtree, possible_states: Mapping[Path, Subtree]) -> None:
        self._tree = tree
        self._possible_states = possible_states

    @cached_property
    def _arrays(self) -> Subtree:
        inside = {array.name for subtree in self._possible_states.values() for _, array in subtree}
        return [(without_box(path), array) for path, array in self._tree if array.name not in inside]

    @cached_property
    def _endings(self) -> dict[Path, set[Shape]]:
        """The shapes of the arrays whose paths end in each way."""
        shapes = defaultdict(set)
        for path, array in self._arrays:
            for start in range(len(path)):
                shapes[path[start:]].add(array.shape)
        return dict(shapes)

    @cached_property
    def _flattened_shape(self) -> tuple[int]:
        """What optax.flatten makes of them."""
        return (sum(math.prod(array.shape) for _, array in self._arrays if not dtypes.is_integer(array.dtype)),)

    def are_followed_by(self, state: Subtree) -> bool:
        """Whether each field but the count has an entry for some of these arrays, under that array's own keys."""
        entries = [(without_box(path[1:]), array) for path, array in state if not _is_count(path, array)]
        if len(entries) == len(state) and self._are_layers(entries):
            return False
        return bool(entries) and all(self._has(path, array) for path, array in entries)

    def _are_layers(self, entries: Subtree) -> bool:
        """A head's `mu.kernel` ends like every other layer's. Only a model that is a few bare arrays has such slots."""
        if any(len(path) != 1 for path, _ in entries):
            return False
        leaves = {path for path, _ in entries}
        layers = {path[:-1] for path, _ in self._arrays if path[-1:] in leaves}
        return len(layers) > 1 or not leaves.isdisjoint(_LAYER_LEAVES)

    def _has(self, path: Path, entry: Array) -> bool:
        if not path:
            return len(self._arrays) > 1 and entry.shape == self._flattened_shape
        if path in self._endings:
            return entry.shape in self._endings[path] or is_one_number(entry)
        # SM3 keeps a list for each weight.
        return path[-1].isdecimal() and without_box(path[:-1]) in self._endings


def _is_count(path: Path, array: Array) -> bool:
    return path[0] in ("count", "t") and not array.shape


def _stray_counters(weights: Subtree, state: Iterable[Array]) -> set[str]:
    """The stored names of counters that lie among training state and apart from all weights, as a schedule's does."""
    counters = {array.name: path for path, array in weights if is_counter(path, array) and not array.damage}
    if not counters:
        return set()
    with_weights = _ancestors(path for path, array in weights if array.name not in counters)
    with_state = _ancestors(map(stored_path, state))
    strays = set()
    for name, path in counters.items():
        apart = _ancestors([path]) - with_weights
        # A chain of optax's may hold nothing else.
        is_in_chain = bool(apart) and path[-1] == "count" and any(key.isdecimal() for key in path[-3:])
        if is_in_chain or not apart.isdisjoint(with_state):
            strays.add(name)
    return strays


def _ancestors(paths: Iterable[Path]) -> set[Path]:
    parents = {without_box(path)[:-1] for path in paths}
    return {parent[:depth] for parent in parents for depth in range(1, len(parent) + 1)}


def unknown_states(siblings: Mapping[str, Subtree]) -> set[str]:
    """The keys of the siblings that hold nothing but single numbers and an optimizer's copies of another sibling."""
    if len(siblings) > _MOST_SIBLINGS:
        return set()
    states = set()
    for model_key, model in siblings.items():
        for key, subtree in siblings.items():
            if key != model_key and len(subtree) >= len(model) and _is_state_of(key, subtree, model_key, model):
                states.add(key)
    return states


def _is_state_of(key: str, subtree: Subtree, model_key: str, model: Subtree) -> bool:
    is_loose_slot = model_key == "params" and key in _SLOT_NAMES
    is_in_tuple = key.isdecimal() and model_key.isdecimal()
    if key in _MODEL_NAMES or is_average_name(key):
        return False
    has_counter = any(is_counter(path, array) for path, array in subtree)
    if not (is_loose_slot or is_in_tuple or has_counter):
        return False

    copies = _copies(subtree, model) or _copies(subtree, children(model).get("params", []))
    if is_loose_slot:
        return copies == {()}
    names = {name for copy in copies for name in copy if not name.isdecimal()}
    if not copies or () in copies or names & _MODEL_NAMES or any(map(is_average_name, names)):
        return False
    if is_in_tuple:
        # Without any of these signs, this may be a list of blocks.
        is_chain = all(copy[0].isdecimal() for copy in copies) and any(len(path) > 1 for path, _ in model)
        return has_counter or (bool(names) and (is_chain or names <= _SLOT_NAMES))
    return len(copies) > 1 or bool(names & _SLOT_NAMES)


def _copies(subtree: Subtree, model: Subtree) -> set[Path]:
    """Where the subtree holds whole copies of the model. Empty if it holds anything else but single numbers."""
    if not model or not all(path for path, _ in model):
        return set()
    first_path, _ = model[0]
    depth = len(first_path)
    copies = {path[:-depth] for path, _ in subtree if path[-depth:] == first_path}
    if not copies or len(copies) * len(model) > len(subtree):
        return set()
    expected = {copy + path: array.shape for copy in copies for path, array in model}
    for path, array in subtree:
        if expected.pop(path, None) != array.shape and not is_one_number(array):
            return set()
    return set() if expected else copies


def is_schedule_free(state: Subtree) -> bool:
    """Whether optax's schedule-free wrapper keeps this state. The weights beside it are not those to evaluate."""
    nodes = {without_box(path)[:-1] for path, _ in state if "weight_sum" in path[-2:]}
    return any(path[0] == "z" for subtree in below(nodes, state).values() for path, _ in subtree)


def is_lookahead(state: Subtree) -> bool:
    """Whether optax's lookahead may keep this state, which makes the weights a pair of `fast` and `slow` ones."""
    return any("steps_since_sync" in path[-2:] for path, _ in state)
