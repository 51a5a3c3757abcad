"""Names and numbers as people read them."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import TypeVar

T = TypeVar("T")

_WIDEST = 80
# With the first digit on its own, the search skips ahead much faster.
_NUMBER = re.compile(r"([0-9][0-9]{0,17})")
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
# Control codes other than the newline, marks that reverse the text's direction, and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text with escapes for what a terminal would obey, since names come from untrusted files."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts layers_2 before layers_10."""
    parts: list[str | int] = _NUMBER.split(name)
    parts[1::2] = map(int, parts[1::2])
    return parts


def without_numbers(name: str) -> str:
    """The name with 0 for each number."""
    return _with_single_zeros(name.encode(errors="surrogatepass").translate(_DIGITS_TO_ZERO))


# Once every digit is a zero, thousands of names are a few.
@lru_cache(maxsize=4096)
def _with_single_zeros(name: bytes) -> str:
    return _NUMBER.sub("0", name.decode(errors="surrogatepass"))


def grouped_by_name(items: Iterable[T], name: Callable[[T], str], kind: Callable[[T], Hashable]) -> list[list[T]]:
    """Groups items of one kind whose names differ only in numbers."""
    groups: dict[Hashable, list[T]] = defaultdict(list)
    for item in items:
        groups[without_numbers(name(item)), kind(item)].append(item)
    return list(groups.values())


def fold(items: Iterable[T], name: Callable[[T], str], kind: Callable[[T], Hashable]) -> list[tuple[str, list[T]]]:
    """Those groups, each under a label like layers.{0..31}.bias."""
    return [(_label([name(item) for item in group]), group) for group in grouped_by_name(items, name, kind)]


def fold_names(names: Iterable[str]) -> list[str]:
    return [label for label, _ in fold(names, str, lambda _: None)]


def fold_remarks(remarks: Mapping[str, str]) -> list[str]:
    """Each name with the rest of its sentence. Names that differ only in numbers share a line if they share that."""
    return [f"{label} {remarks[alike[0]]}" for label, alike in fold(remarks, str, remarks.get)]


def _label(names: Sequence[str]) -> str:
    """One name for several that differ only in numbers."""
    parts = _NUMBER.split(names[0])
    per_name = len(parts) // 2
    numbers = _NUMBER.findall(" ".join(names))
    parts[1::2] = [_span(set(numbers[place::per_name])) for place in range(per_name)]
    return "".join(parts).replace("\n", r"\n")


def _span(values: set[str]) -> str:
    """What stands at one place in those names: the one number, a range such as {0..31}, or a list such as {0,2}."""
    if len(values) == 1:
        return values.pop()
    numbers = sorted(map(int, values))
    has_no_gap = numbers[-1] - numbers[0] + 1 == len(numbers)
    if has_no_gap and len(numbers) > 2:
        return f"{{{numbers[0]}..{numbers[-1]}}}"
    return "{" + some(list(map(str, numbers)), separator=",") + "}"


def some(words: Sequence[str], most: int = 8, separator: str = ", ") -> str:
    """A list that is cut short in the middle."""
    if len(words) <= most:
        return separator.join(words)
    first, last = words[: most // 2], words[-most // 2 :]
    return separator.join([*first, "...", *last])


def some_names(names: Iterable[str], most: int = 8) -> str:
    """Names for a message: folded, and cut short."""
    return some(fold_names(names), most)


def with_new_start(name: str, starts: Mapping[str, str]) -> str:
    """The name with its start replaced, by the first entry that fits. As it is, if none does."""
    for old, new in starts.items():
        if name.startswith(old):
            return new + name.removeprefix(old)
    return name


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size_text(size: float) -> str:
    for unit, factor in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= factor:
            return f"{size / factor:.1f} {unit}"
    return f"{size:.0f} B"


def table(rows: Iterable[Sequence[str]]) -> list[str]:
    """Indented lines with aligned columns. One very long cell does not widen the others."""
    cells = list(rows)
    widths = [min(_WIDEST, max(map(len, column))) for column in zip(*cells, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
