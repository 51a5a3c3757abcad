"""Arrays by their paths in a tree, and the questions that are asked of such a tree."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Set

from converters.core import dtypes
from converters.sources import Array

Path = tuple[str, ...]
# The arrays below one key, each with the rest of its path. A plain list, since there may be millions.
Subtree = list[tuple[Path, Array]]

# Linen's variable collections.
COLLECTIONS = ("params", "batch_stats")
# NNX and Linen's partitioning put an array into a box with one key: `kernel.value`.
BOXES = ("value", "raw_value")
COUNTER = re.compile(r"(global_|train_|num_|n_)?(steps?|epochs?|iterations?|count)|save_counter|version")


def as_tree(arrays: Iterable[Array]) -> Subtree:
    """Each array with the path that it is stored under."""
    return [(stored_path(array), array) for array in arrays]


def stored_path(array: Array) -> Path:
    return array.path or tuple(array.name.split("."))


def without_box(path: Path) -> Path:
    return path[:-1] if path and path[-1] in BOXES else path


def children(subtree: Subtree) -> dict[str, Subtree]:
    """The subtree below each first key."""
    found: dict[str, Subtree] = defaultdict(list)
    for path, array in subtree:
        if path:
            found[path[0]].append((path[1:], array))
    return dict(found)


def below(nodes: Set[Path], tree: Subtree) -> dict[Path, Subtree]:
    """The subtree below each of these paths."""
    found: dict[Path, Subtree] = defaultdict(list)
    for depth in {len(node) for node in nodes}:
        for path, array in tree:
            if len(path) > depth and path[:depth] in nodes:
                found[path[:depth]].append((path[depth:], array))
    return dict(found)


def under(key: str, subtree: Subtree) -> Subtree:
    """The same arrays, with a key put back in front of their paths."""
    return [((key, *path), array) for path, array in subtree]


def arrays_of(subtree: Subtree) -> list[Array]:
    return [array for _, array in subtree]


def is_array(subtree: Subtree) -> bool:
    """Whether the key above this subtree names an array, bare or in a box, and not a module."""
    if any(not path for path, _ in subtree):
        return True
    if len(subtree) != 1:
        return False
    path, _ = subtree[0]
    return len(path) == 1 and path[0] in BOXES


def only_array(subtree: Subtree) -> Array | None:
    """The array that the key above this subtree names, if nothing else lies below that key."""
    if len(subtree) == 1 and is_array(subtree):
        return arrays_of(subtree)[0]
    return None


def has_subtree(subtree: Subtree, *keys: str) -> bool:
    """Whether one of the keys leads to further keys, and not just to an array."""
    return any(len(path) > 1 and path[0] in keys and path[1] not in BOXES for path, _ in subtree)


def only_scalars(subtree: Subtree) -> bool:
    """A damaged array has no known shape, so it does not count as a scalar."""
    return all(not array.shape and not array.damage for _, array in subtree)


def is_one_number(array: Array) -> bool:
    return math.prod(array.shape) == 1 and not array.damage


def is_counter(path: Path, array: Array) -> bool:
    """Whether this is one integer that counts steps."""
    return not array.shape and dtypes.is_integer(array.dtype) and names_a_counter(path)


def names_a_counter(path: Path) -> bool:
    """A format without field names, such as big_vision's .npz, only numbers an optimizer's count."""
    keys = without_box(path)
    return bool(keys) and (keys[-1].isdecimal() or bool(COUNTER.fullmatch(keys[-1].lstrip("_"))))
