"""Removes the final `.value` that NNX and Linen's partitioning add to an array's path."""

from collections import Counter

from converters.weights.subtrees import BOXES, Path, Subtree

# No module has these names, so a `value` below one is a box.
_PARAMETERS = {"kernel", "bias", "scale", "embedding", "mean", "var"}


def unbox(tree: Subtree) -> Subtree:
    """The tree without its boxes. A weight that is merely called `value` keeps its name."""
    boxes = _boxes(tree)
    if not boxes:
        return tree
    return [(path[:-1] if path[:-1] in boxes else path, array) for path, array in tree]


def _boxes(tree: Subtree) -> set[Path]:
    candidates = {path[:-1] for path, _ in tree if len(path) > 1 and path[-1] in BOXES}
    # Attention's `value` has neighbours, and the array in a box has none.
    depths = {len(candidate) for candidate in candidates}
    arrays_below = Counter(path[:depth] for path, _ in tree for depth in depths if path[:depth] in candidates)
    boxes = {candidate for candidate in candidates if arrays_below[candidate] == 1}
    most_arrays_are_boxed = 2 * len(boxes) > len(tree)
    if most_arrays_are_boxed:
        return boxes
    return {box for box in boxes if box[-1] in _PARAMETERS}
