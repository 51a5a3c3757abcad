"""The names in a rule: a Pattern finds arrays, and a Template makes a tensor's name from what it found."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from converters.errors import MappingError
from converters.support.text import without_numbers

_TOKEN = re.compile(r"(?P<escaped>\\.)|(?P<field>_?\{\w+\})|(?P<wildcard>\*\*[./]?|\*)|(?P<literal>[^\W_]+|.)", re.S)
_MOST_WILDCARDS, _MOST_FIELDS, _MOST_OPTIONAL = 3, 8, 8
# With that many wildcards, the time to match grows with the cube of the name's length.
_LONGEST_FOR_MOST_WILDCARDS = 500
_SEPARATOR = "[./]"
_NUMBER = "[0-9]{1,9}"
_WILDCARD_REGEX = {"*": "[^./]*", "**": ".*", "**.": f".*{_SEPARATOR}|", "**/": f".*{_SEPARATOR}|"}
_CHARACTER_REGEX = {"[": "(?:", "]": ")?", ".": _SEPARATOR, "/": _SEPARATOR}


def escape(name: str) -> str:
    """The text that stands for exactly this name."""
    return re.sub(r"[\\{}\[\]*]", r"\\\g<0>", name)


def levels(name: str) -> set[str]:
    """The keys along a name, without their numbers."""
    return {key.rstrip("_0123456789") for key in re.split(_SEPARATOR, name)} - {""}


class _Token(NamedTuple):
    kind: Literal["escaped", "field", "wildcard", "literal"]
    text: str

    @property
    def field(self) -> str:
        """The name in the braces."""
        return self.text.removeprefix("_")[1:-1]

    @property
    def underscore(self) -> str:
        """The underscore before a field, if it has one."""
        return "_" if self.text.startswith("_") else ""

    @property
    def literal(self) -> str:
        return self.text[-1] if self.kind == "escaped" else self.text


def _tokens(text: str) -> list[_Token]:
    return [_Token(found.lastgroup, found[0]) for found in _TOKEN.finditer(text)]  # type: ignore[arg-type]


class Captures(NamedTuple):
    """What a pattern found in a name: the text of each index, and of each wildcard."""

    fields: dict[str, str]
    wildcards: tuple[str, ...]


class Template:
    """A tensor's name, with {axis} for an index and * for what a wildcard matched."""

    def __init__(self, text: str) -> None:
        self.text, self._tokens = text, _tokens(text)
        self.fields = tuple(dict.fromkeys(token.field for token in self._tokens if token.kind == "field"))
        self.wildcards = sum(token.kind == "wildcard" for token in self._tokens)
        if any(token.text in ("{", "}") for token in self._tokens):
            raise ValueError(f"in {text!r}, braces must hold an axis name; write \\{{ for a brace itself")
        if self.wildcards > _MOST_WILDCARDS or len(self.fields) > _MOST_FIELDS:
            raise ValueError(f"{text!r} has more than {_MOST_WILDCARDS} wildcards or {_MOST_FIELDS} indices")

    @cached_property
    def _format(self) -> str:
        """For str.format, with the fields as its first arguments and then the wildcards."""
        pieces, next_wildcard = [], len(self.fields)
        for token in self._tokens:
            if token.kind == "field":
                pieces.append(f"{token.underscore}{{{self.fields.index(token.field)}}}")
            elif token.kind == "wildcard":
                pieces.append(f"{{{next_wildcard}}}")
                next_wildcard += 1
            else:
                pieces.append(token.literal.replace("{", "{{").replace("}", "}}"))
        return "".join(pieces)

    def fill(self, values: Mapping[str, object], wildcards: Sequence[str] = ()) -> str:
        return self._format.format(*[values[field] for field in self.fields], *wildcards)

    def partly(self, values: Mapping[str, str]) -> str:
        """The text with only the given fields filled in."""
        pieces = []
        for token in self._tokens:
            is_given = token.kind == "field" and token.field in values
            pieces.append(token.underscore + escape(values[token.field]) if is_given else token.text)
        return "".join(pieces)

    @cached_property
    def example(self) -> str:
        """One name that it can give."""
        return self.fill(dict.fromkeys(self.fields, 0), [""] * self.wildcards)

    @cached_property
    def _names_given(self) -> re.Pattern[str]:
        pieces = []
        for token in self._tokens:
            if token.kind == "field":
                pieces.append(token.underscore + _NUMBER)
            elif token.kind == "wildcard":
                pieces.append(f"(?:{_WILDCARD_REGEX[token.text]})")
            else:
                pieces.append(re.escape(token.literal))
        return re.compile("".join(pieces), re.S)

    def describes(self, name: str) -> bool:
        """Whether it gives this name for some numbers and wildcards."""
        self._require_affordable(name)
        return bool(self._names_given.fullmatch(name))

    def _require_affordable(self, name: str) -> None:
        if len(name) > _LONGEST_FOR_MOST_WILDCARDS and self.wildcards == _MOST_WILDCARDS:
            raise MappingError(
                f"{self.text!r} has {self.wildcards} wildcards, so it has a limit of {_LONGEST_FOR_MOST_WILDCARDS} "
                f"characters for a name, and one has {len(name):,}. Use fewer wildcards."
            )

    def overlaps(self, other: "Template") -> bool:
        return self.describes(other.example) or other.describes(self.example)


class Pattern(Template):
    """An array's name. Dots and slashes are alike, [text] is optional, and layers_{i} also matches layers.3."""

    def __init__(self, text: str, words: Mapping[str, Sequence[str]]) -> None:
        super().__init__(text)
        self._words = words
        brackets = "".join(token.text for token in self._tokens if token.text in ("[", "]"))
        pairs = len(brackets) // 2
        if brackets != "[]" * pairs or pairs > _MOST_OPTIONAL:
            raise ValueError(f"in {text!r}, square brackets must come in a few pairs, none inside another")
        if sum(token.kind == "field" for token in self._tokens) > len(self.fields):
            raise ValueError(f"{text!r} uses an index twice")

    @cached_property
    def plainest(self) -> Template:
        """Without its optional parts."""
        return Template(re.sub(r"(?<!\\)\[[^\]]*\]", "", self.text))

    @cached_property
    def clues(self) -> tuple[str, ...]:
        """Text that every matching name holds once its numbers are gone: a quick way to rule most names out."""
        required = re.sub(r"\\.|\[[^\]]*\]|_?\{\w+\}", ".", self.text)
        words = re.findall(r"[^./*0-9]+", without_numbers(required))
        return tuple(sorted(words, key=len, reverse=True))

    def may_match(self, skeleton: str) -> bool:
        """False if no name can match whose text, without its numbers, is part of this one."""
        if not all(clue in skeleton for clue in self.clues):
            return False
        choices = (self._words[field] for field in self.fields if field in self._words)
        return all(any(word in skeleton or any(map(str.isdigit, word)) for word in words) for words in choices if words)

    @cached_property
    def modules(self) -> set[str]:
        """The keys along the name, without its indices and its last key."""
        return levels(re.sub(r"_?\{\w+\}|[^./]*$", "", self.plainest.text))

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        """Has one group for each field and wildcard, in the order of the text."""
        return re.compile("".join(map(self._translate, self._tokens)), re.S)

    @cached_property
    def _groups(self) -> list[str | None]:
        """The field of each group, or None for a wildcard."""
        capturing = [token for token in self._tokens if token.kind in ("field", "wildcard")]
        return [token.field if token.kind == "field" else None for token in capturing]

    def _translate(self, token: _Token) -> str:
        if token.kind == "field":
            choices = "|".join(map(re.escape, self._words.get(token.field, ()))) or _NUMBER
            return f"[_./]({choices})" if token.underscore else f"({choices})"
        if token.kind == "wildcard":
            return f"({_WILDCARD_REGEX[token.text]})"
        return _CHARACTER_REGEX.get(token.text) or re.escape(token.literal)

    def match(self, name: str) -> Captures | None:
        """None also if an index lies in an optional part that the name lacks."""
        self._require_affordable(name)
        found = self._regex.fullmatch(name)
        if found is None:
            return None
        fields, wildcards = {}, []
        for field, text in zip(self._groups, found.groups(), strict=True):
            if field is None:
                wildcards.append(text or "")
            elif text is None:
                return None
            else:
                fields[field] = text
        return Captures(fields, tuple(wildcards))
