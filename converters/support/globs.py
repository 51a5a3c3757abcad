"""Shell patterns for the names of arrays and tensors."""

import fnmatch
import re
from collections.abc import Collection, Iterable
from functools import cached_property


class Globs:
    """Shell patterns, each of which also takes the subtree below what it names. Dots and slashes are alike."""

    def __init__(self, globs: Iterable[str]) -> None:
        self.texts = tuple(globs)

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        alternatives = []
        for glob in map(_dotted, self.texts):
            as_plain_text = re.escape(glob) + r"\Z"  # A name may itself hold brackets or stars.
            alternatives += [fnmatch.translate(glob), fnmatch.translate(f"{glob}.*"), as_plain_text]
        return re.compile("|".join(alternatives))

    def match(self, *names: str) -> bool:
        """Whether some pattern matches some name."""
        return bool(self.texts) and any(self._regex.match(_dotted(name)) for name in names)

    def unused(self, names: Collection[str]) -> list[str]:
        """The patterns that match none of the names."""
        return [glob for glob in self.texts if not Globs([glob]).match(*names)]


def fits_any(name: str, patterns: Iterable[str]) -> bool:
    """Whether a name fits one of some plain shell patterns, which take no subtree and tell dots from slashes."""
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def _dotted(name: str) -> str:
    return name.replace("/", ".")
