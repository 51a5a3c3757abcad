"""Finds the layers of running statistics that were saved apart from them, as under `model_state`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from converters.weights.subtrees import Path, Subtree, arrays_of, as_tree, below, without_box

_VARIANCES = {"var", "moving_variance"}
STATISTICS = {"mean", "moving_mean", *_VARIANCES}
# What a normalising layer learns, and what else shows that a subtree is a module.
_LEARNED_BY_NORMS = {"scale", "bias", "offset", "gamma", "beta"}
_LEARNED = {"kernel", "w", "weight", "embedding", *_LEARNED_BY_NORMS}
_HOLDER = re.compile(r"(\w+_)?(states?|stats|statistics|variables|collections|mutables?|buffers)(_\w+)?")

# Haiku and Sonnet keep each statistic as a small module, whose `average` is the value in use.
_AVERAGERS = {"mean_ema": "mean", "var_ema": "var", "moving_mean": "moving_mean", "moving_variance": "moving_variance"}
_AVERAGER_FIELDS = {"average", "hidden", "counter", "_hidden", "_counter"}
# Haiku's mark for a module that was made in a constructor.
_IN_CONSTRUCTOR = "~"


@dataclass
class Placement:
    # By stored name, the path that each statistic would have had beside its layer's parameters.
    paths: dict[str, Path] = field(default_factory=dict)
    # The stored names of what only serves to update a statistic.
    state: set[str] = field(default_factory=set)


def place(weights: Subtree) -> Placement:
    """Takes the weights by their paths without wrappers, and says which have to move."""
    placement = Placement()
    last_keys = {path[-1] for path, _ in weights}
    if "average" not in last_keys and not (last_keys & _VARIANCES and _has_strays(weights)):
        return placement
    stored = _without_averagers(as_tree(arrays_of(weights)), placement)
    tree = [(without_box(path), array) for path, array in stored]
    boxes = {array.name: path[len(without_box(path)) :] for path, array in stored}

    models = _Models(tree)
    holders = {holder for path, _ in tree if path[-1:] and path[-1] in _VARIANCES and (holder := _holder(path))}
    for holder, held in below(holders, tree).items():
        is_module = any(path[-1] in _LEARNED for path, _ in held)
        model = None if is_module else models.owner_of(holder, held)
        if model is not None:
            placement.paths |= {array.name: model + path + boxes[array.name] for path, array in held}
    return placement


def _has_strays(weights: Subtree) -> bool:
    """Whether some statistics lie in a layer that learns nothing."""
    with_statistics = {path[:-1] for path, _ in weights if path[-1] in _VARIANCES}
    return bool(with_statistics - {path[:-1] for path, _ in weights if path[-1] in _LEARNED_BY_NORMS})


def _without_averagers(tree: Subtree, placement: Placement) -> Subtree:
    """The tree with `norm.mean` in place of Haiku's `norm/~/mean_ema.average`."""
    kept = []
    for path, array in tree:
        statistic = _averaged_statistic(path)
        if statistic is None:
            kept.append((path, array))
        elif path[-1] == "average":
            placement.paths[array.name] = statistic
            kept.append((statistic, array))
        else:
            placement.state.add(array.name)
    return kept


def _averaged_statistic(path: Path) -> Path | None:
    """The path of the statistic whose averager has this field. Haiku's key for a module may hold slashes."""
    if len(path) < 2 or path[-1] not in _AVERAGER_FIELDS:
        return None
    layer, _, averager = path[-2].rpartition("/")
    if averager not in _AVERAGERS:
        return None
    keys = (*path[:-2], layer.removesuffix(f"/{_IN_CONSTRUCTOR}")) if layer else path[:-2]
    if keys[-1:] == (_IN_CONSTRUCTOR,):
        keys = keys[:-1]
    return (*keys, _AVERAGERS[averager])


def _holder(statistic: Path) -> Path:
    """The start of the path that is no part of the model: up to a key such as `model_state`, or a place in a tuple."""
    above_layer = statistic[:-2]
    if "batch_stats" in above_layer:
        return above_layer[: above_layer.index("batch_stats") + 1]
    for depth in range(len(above_layer), 0, -1):
        if _HOLDER.fullmatch(above_layer[depth - 1]):
            return above_layer[:depth]
    places = [depth for depth, key in enumerate(above_layer, start=1) if key.isdecimal()]
    return above_layer[: places[0]] if places else ()


class _Models:
    """The places in a tree at which a model with normalising layers may start."""

    def __init__(self, tree: Subtree) -> None:
        self._paths = {path for path, _ in tree}
        self._params = {path[: path.index("params") + 1] for path in self._paths if "params" in path[:-1]}
        # From a layer's path inside a model, and its shape, to where those models start.
        self._starts: dict[tuple[Path, tuple[int, ...]], set[Path]] = defaultdict(set)
        for path, array in tree:
            if path[-1:] and path[-1] in _LEARNED_BY_NORMS:
                for depth in _possible_starts(path):
                    self._starts[path[depth:-1], array.shape].add(path[:depth])

    def owner_of(self, holder: Path, held: Subtree) -> Path | None:
        """The start of the one model that has the layers of these statistics, and lacks their statistics."""
        layers_found = Counter[Path]()
        for path, array in held:
            if path[-1] in _VARIANCES:
                layers_found.update(self._starts.get((path[:-1], array.shape), ()))
        if not layers_found and holder[-1] == "batch_stats":
            layers_found.update(self._params)  # Its layers learn no scale and no bias.
        scores = {
            start: (count, _words_in_common(start, holder))
            for start, count in layers_found.items()
            if self._paths.isdisjoint(start + path for path, _ in held)
        }
        best = max(scores.values(), default=None)
        owners = [start for start, score in scores.items() if score == best]
        return owners[0] if len(owners) == 1 else None


def _possible_starts(parameter: Path) -> Iterable[int]:
    """A model starts right after `params` if there is one, and else anywhere above the layer."""
    depths = range(len(parameter) - 1)
    return [depth for depth in depths if depth and parameter[depth - 1] == "params"] or depths


def _words_in_common(first: Path, second: Path) -> int:
    """`generator_stats` belongs to `generator_params`, even if the discriminator has the same layers."""
    return len(set("_".join(first).split("_")) & set("_".join(second).split("_")))
