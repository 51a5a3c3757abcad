"""Patterns for the names of arrays and tensors."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property

from converters.support.text import without_numbers

_TOKEN = re.compile(r"\\.|_?\{\w+\}|\*\*[./]?|.", re.S)
_MOST_WILDCARDS, _MOST_FIELDS, _MOST_OPTIONAL = 3, 8, 8
_SEPARATOR = "[./]"


def escape(name: str) -> str:
    return re.sub(r"[\\{}\[\]*]", r"\\\g<0>", name)


def levels(name: str) -> set[str]:
    """The keys along a name, without their numbers."""
    return {key.rstrip("_0123456789") for key in re.split(_SEPARATOR, name)} - {""}


def _field(token: str) -> str | None:
    return token.removeprefix("_")[1:-1] if len(token) > 2 and token[-1] == "}" else None


class Template:
    """A tensor's name, with {axis} for an index and * for what a wildcard matched."""

    def __init__(self, text: str) -> None:
        self.text, self._tokens = text, _TOKEN.findall(text)
        self.fields = tuple(dict.fromkeys(field for token in self._tokens if (field := _field(token))))
        self.wildcards = sum(token[0] == "*" for token in self._tokens)
        if "{" in self._tokens or "}" in self._tokens:
            raise ValueError(f"in {text!r}, braces must hold an axis name; write \\{{ for a brace itself")
        if self.wildcards > _MOST_WILDCARDS or len(self.fields) > _MOST_FIELDS:
            raise ValueError(f"{text!r} has more than {_MOST_WILDCARDS} wildcards or {_MOST_FIELDS} indices")

    @cached_property
    def _format(self) -> str:
        def part(token: str) -> str:
            if field := _field(token):
                return token.replace(f"{{{field}}}", f"{{0[_{field}]}}")
            return f"{{1[{next(wildcard)}]}}" if token[0] == "*" else token[-1].replace("{", "{{").replace("}", "}}")

        wildcard = iter(range(self.wildcards))
        return "".join(map(part, self._tokens))

    def fill(self, values: Mapping[str, object], wildcards: Sequence[str] = ()) -> str:
        # The underscore keeps a field such as {0} from being read as a position.
        return self._format.format({f"_{field}": values[field] for field in self.fields}, wildcards)

    def partly(self, values: Mapping[str, str]) -> str:
        """The text with only the given fields filled in."""
        fields = ((token, _field(token) or "") for token in self._tokens)
        return "".join(t.replace(f"{{{f}}}", escape(values[f])) if f in values else t for t, f in fields)


class Pattern(Template):
    """An array's name. Dots and slashes are alike, [text] is optional, and layers_{i} also matches layers.3."""

    def __init__(self, text: str, words: Mapping[str, Sequence[str]]) -> None:
        super().__init__(text)
        self._words = words
        brackets = "".join(token for token in self._tokens if token in ("[", "]"))
        if brackets != "[]" * (len(brackets) // 2) or len(brackets) > 2 * _MOST_OPTIONAL:
            raise ValueError(f"in {text!r}, square brackets must come in a few pairs, none inside another")
        fields = [field for token in self._tokens if (field := _field(token))]
        if len(fields) > len(self.fields):
            raise ValueError(f"{text!r} uses an index twice")

    @cached_property
    def plainest(self) -> Template:
        """Without its optional parts."""
        return Template(re.sub(r"(?<!\\)\[[^\]]*\]", "", self.text))

    @cached_property
    def clues(self) -> tuple[str, ...]:
        """Text that every matching name holds once its numbers are gone: a quick way to rule most names out."""
        required = re.sub(r"\\.|\[[^\]]*\]|_?\{\w+\}", ".", self.text)
        return tuple(sorted(re.findall(r"[^./*0-9]+", without_numbers(required)), key=len, reverse=True))

    @cached_property
    def modules(self) -> set[str]:
        return levels(re.sub(r"_?\{\w+\}|[^./]*$", "", self.plainest.text))

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        return re.compile("".join(map(self._translate, self._tokens)), re.S)

    def _translate(self, token: str) -> str:
        if field := _field(token):
            words = (re.escape(word) for word in self._words.get(field, ()))
            choices = "|".join(words) or "[0-9]{1,9}"
            return ("[_./]" if token[0] == "_" else "") + f"(?P<_{self.fields.index(field)}>{choices})"
        special = {"[": "(?:", "]": ")?", "*": "([^./]*)", "**": "(.*)", ".": _SEPARATOR, "/": _SEPARATOR}
        if token.startswith("**") and len(token) == 3:
            return f"(.*{_SEPARATOR}|)"
        return special.get(token) or re.escape(token[-1])

    def match(self, name: str) -> tuple[dict[str, str], tuple[str, ...]] | None:
        """The text of each index, and of each wildcard."""
        found = self._regex.fullmatch(name)
        if found is None:
            return None
        fields = {field: text for at, field in enumerate(self.fields) if (text := found[f"_{at}"]) is not None}
        if not self.wildcards:
            return fields, ()
        named = self._regex.groupindex.values()
        return fields, tuple(text or "" for number, text in enumerate(found.groups(), 1) if number not in named)
