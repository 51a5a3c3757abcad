"""Removes the final `.value` that NNX and Linen's partitioning add to an array's path."""

from collections import Counter

from converters.weights.subtrees import BOXES, Path, Subtree, stored_path

# No module has these names, so a `value` below one is a box.
_PARAMETERS = {"kernel", "bias", "scale", "embedding", "mean", "var"}


def unbox(tree: Subtree) -> Subtree:
    """The tree without its boxes. A weight that is merely called `value` keeps its name."""
    boxes = _boxes(tree)
    if not boxes:
        return tree
    return [(path[:-1] if path[:-1] in boxes else path, array) for path, array in tree]


def unbox_the_rest(weights: Subtree) -> Subtree:
    """Once `unbox` has shown that a model has boxes, a lone `value` is one too, whatever its parameter is called."""
    if not any(path[-1] in BOXES for path, _ in weights):
        return weights
    # What has lost its box already is merely called `value`.
    unboxed = {path for path, array in weights if _has_lost_box(path, stored_path(array))}
    if not unboxed:
        return weights
    boxes = _lone_values(weights)
    return [(path[:-1] if path[:-1] in boxes and path not in unboxed else path, array) for path, array in weights]


def _has_lost_box(path: Path, stored: Path) -> bool:
    return stored[-1] in BOXES and stored[-2:-1] == path[-1:]


def _boxes(tree: Subtree) -> set[Path]:
    boxes = _lone_values(tree)
    most_arrays_are_boxed = 2 * len(boxes) > len(tree)
    if most_arrays_are_boxed:
        return boxes
    return {box for box in boxes if box[-1] in _PARAMETERS}


def _lone_values(tree: Subtree) -> set[Path]:
    """The paths that have nothing but one `value` below them."""
    candidates = {path[:-1] for path, _ in tree if len(path) > 1 and path[-1] in BOXES}
    # Attention's `value` has neighbours, and the array in a box has none.
    depths = {len(candidate) for candidate in candidates}
    arrays_below = Counter(path[:depth] for path, _ in tree for depth in depths if path[:depth] in candidates)
    return {candidate for candidate in candidates if arrays_below[candidate] == 1}
