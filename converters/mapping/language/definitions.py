"""The sections of a mapping that its rules refer to: stacks, words, numbering and sizes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

from converters.mapping.language.stacks import Stack, compile_stack
from converters.mapping.language.yaml_file import Node


@dataclass(frozen=True)
class Definitions:
    stacks: Mapping[str, Stack]
    words: Mapping[str, tuple[str, ...]]
    numbering: Mapping[str, Mapping[int, str]]
    # The axes that the section `sizes` lists.
    sizes: Collection[str]

    @classmethod
    def of(cls, document: Node) -> "Definitions":
        return cls(
            stacks={index: compile_stack(index, stack) for index, stack in document.child("stacks").items()},
            words={axis: tuple(words) for axis, words in document.child("words").items()},
            numbering={axis: _numbering(texts) for axis, texts in document.child("numbering").items()},
            sizes=document.child("sizes").keys(),
        )

    @cached_property
    def in_arrays(self) -> dict[str, tuple[str, ...]]:
        """For each index that is not just any number, what it can be in an array's name."""
        return {axis: tuple(map(str, texts)) for axis, texts in self.numbering.items()} | dict(self.words)

    @cached_property
    def in_tensors(self) -> dict[str, tuple[str, ...]]:
        """The same for a tensor's name."""
        return {axis: tuple(texts.values()) for axis, texts in self.numbering.items()} | dict(self.words)


def _numbering(texts: list[str | int] | Node) -> dict[int, str]:
    """A list counts from 0."""
    pairs = enumerate(texts) if isinstance(texts, list) else texts.items()
    return {int(number): str(text) for number, text in pairs}
