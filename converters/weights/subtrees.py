"""Arrays by their paths in a tree."""

from collections import defaultdict

from converters.sources import Array

Path = tuple[str, ...]
Subtree = list[tuple[Path, Array]]

COLLECTIONS = ("params", "batch_stats")
# NNX and Linen's partitioning put an array into a box with one key.
BOXES = ("value", "raw_value")


def children(subtree: Subtree) -> dict[str, Subtree]:
    found: dict[str, Subtree] = defaultdict(list)
    for path, array in subtree:
        if path:
            found[path[0]].append((path[1:], array))
    return dict(found)


def under(key: str, subtree: Subtree) -> Subtree:
    return [((key, *path), array) for path, array in subtree]


def is_leaf(subtree: Subtree) -> bool:
    is_boxed = len(subtree) == 1 and subtree[0][0] in [(box,) for box in BOXES]
    return is_boxed or any(not path for path, _ in subtree)


def has_subtree(subtree: Subtree, *keys: str) -> bool:
    return any(len(path) > 1 and path[0] in keys and path[1] not in BOXES for path, _ in subtree)


def only_scalars(subtree: Subtree) -> bool:
    return all(not array.shape and not array.damage for _, array in subtree)
