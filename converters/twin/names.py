"""Reads what the names of layers say: their numbers, their words, and how alike two of them are."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from converters.twin.conventions import conventions

# The levels of a layer's name. A level that is only a number is joined to the one before it, as in layers.3.
Path = tuple[str, ...]

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
_NUMBER = re.compile(r"[0-9]{1,18}")
# What each kind of agreement between two names is worth.
_TELLING_WORD, _SAME_LEVEL, _LAST_WORD, _OTHER_WORD = 3.0, 1.5, 1.0, 0.5


def path_of(name: str) -> Path:
    path: list[str] = []
    for level in re.split(r"[./]", name):
        if level.isdecimal() and path:
            path[-1] += f".{level}"
        elif level not in ("", "~"):  # Haiku marks a module's constructor with a tilde.
            path.append(level)
    return tuple(path)


@cache
def words(level: str) -> tuple[str, ...]:
    synonyms = conventions().synonyms
    return tuple(synonyms.get(word, word) for word in map(str.lower, _WORD.findall(level)))


@cache
def stem(level: str) -> str:
    """What Dense_0 and Dense_1 have in common, and conv_in and conv_out."""
    plain = [word for word in words(level) if word not in conventions().ordinals]
    is_numbered = _NUMBER.search(level) is not None
    return "_".join(words(level) if is_numbered or not plain else plain)


@cache
def numbers(level: str) -> tuple[int, ...]:
    """A level's place among those with the same stem. Keras and Haiku leave the first without a number."""
    ordinals = conventions().ordinals
    found = [int(text) for text in _NUMBER.findall(level)] or [ordinals[w] for w in words(level) if w in ordinals]
    # The 2 of conv2d is no place, and neither is a missing 0.
    dimensions = re.match(r"[a-z_]*[a-z][123]_?d(?![a-z])", level, re.I)
    return tuple(found[1:] if dimensions else found) or (0,)


@cache
def telling_words(path: Path) -> frozenset[str]:
    return frozenset(word for level in path for word in words(level)) & conventions().telling


@cache
def _level_key(level: str) -> object:
    """Equal for two spellings of one level, such as `query` and `q_proj`."""
    essential = [word for word in words(level) if word not in conventions().filler]
    return tuple(essential or words(level)), tuple(_NUMBER.findall(level))


@cache
def _levels(path: Path) -> frozenset[object]:
    return frozenset(map(_level_key, path))


def with_ranges(paths: Sequence[Path]) -> list[Path]:
    """Adds to each numbered level the first and last number among its like, so that it agrees only if those do.

    Dense_1 of Dense_0 and Dense_1 is not dense1 of dense1 and dense2.
    """
    places: dict[object, set[tuple[int, ...]]] = defaultdict(set)
    for path in paths:
        for depth, level in enumerate(path):
            places[path[:depth], words(level)].add(numbers(level))

    def with_range(parent: Path, level: str) -> str:
        if not _NUMBER.search(level):
            return level
        alike = places[parent, words(level)]
        return f"{level} {min(alike)} {max(alike)}"

    return [tuple(with_range(path[:depth], level) for depth, level in enumerate(path)) for path in paths]


def agreement(first: Path, second: Path) -> frozenset[object]:
    """The firm evidence that two names mean one layer: the whole levels and the telling words that they share."""
    shared: set[object] = {*(_levels(first) & _levels(second)), *(telling_words(first) & telling_words(second))}
    if first and second and _level_key(first[-1]) == _level_key(second[-1]):
        shared.add("the last level")
    return frozenset(shared)


@cache
def _all_words(path: Path) -> frozenset[str]:
    return frozenset(word for level in path for word in words(level)) - conventions().filler


def likeness(first: Path, second: Path) -> float:
    """The firm evidence and the weak, as one number."""
    return (
        _TELLING_WORD * len(telling_words(first[-2:]) & telling_words(second[-2:]))
        + _SAME_LEVEL * len(_levels(first) & _levels(second))
        + _LAST_WORD * len(_all_words(first[-1:]) & _all_words(second[-1:]))
        + _OTHER_WORD * len(_all_words(first) & _all_words(second))
    )
