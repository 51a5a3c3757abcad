"""Pairs a subtree such as `ema_params` with the weights that it averages."""

import re
from collections.abc import Collection, Mapping

from converters.sources import Array
from converters.sources.conventions import is_average_name
from converters.weights.subtrees import Path, Subtree, is_one_number

_EMA_AFFIX = re.compile(r"^ema_|_ema$")


def may_be_average(key: str, siblings: Collection[str]) -> bool:
    """Whether the key is named like a moving average: `ema`, or `decoder_ema` beside `decoder`."""
    stem = _EMA_AFFIX.sub("", key)
    return is_average_name(key) or (stem != key and stem in siblings)


def mirrored_root(key: str, averages: Subtree, weights: Mapping[Path, Array]) -> Path | None:
    """The path of the weights that the subtree at this key mirrors: empty for all of them, or else one key.

    None if it mirrors nothing, or could mirror several subtrees. It is then no moving average, whatever its name.
    """
    namesake = (_EMA_AFFIX.sub("", key),)
    for root in (namesake, ()):
        if _mirrors(averages, weights, root):
            return root
    first_keys = {path[:1] for path in weights}
    roots = [root for root in first_keys if _mirrors(averages, weights, root)]
    return roots[0] if len(roots) == 1 else None


def _mirrors(averages: Subtree, weights: Mapping[Path, Array], root: Path) -> bool:
    """Whether each array has a weight of its shape below the root. Single numbers, such as the decay, need none."""
    has_pair = False
    for path, average in averages:
        weight = weights.get(root + path)
        if weight is None:
            if not is_one_number(average):
                return False
        elif _may_have_same_shape(weight, average):
            has_pair = True
        else:
            return False
    return has_pair


def _may_have_same_shape(first: Array, second: Array) -> bool:
    """A damaged array's shape is not known."""
    return first.shape == second.shape or bool(first.damage or second.damage)
