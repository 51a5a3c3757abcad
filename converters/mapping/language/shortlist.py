"""Rules most families out by the words in their files, since compiling them all takes longer than a small export."""

import re
from collections.abc import Iterable, Sequence

from converters.mapping.language import files
from converters.mapping.language.files import MappingFile
from converters.mapping.language.yaml_file import Node

# What stands for other text in a name or may be absent, with the letters that it could be joined to.
_NOT_LITERAL = re.compile(r"[^\W\d_]*(\\.|\[[^\]]*\]|\$?\{\w+\}|\*)[^\W\d_]*")
_WORD = re.compile(r"[^\W\d_]+")


def words_in(names: Iterable[str]) -> set[str]:
    return set(_WORD.findall(" ".join(names)))


def may_take_any(mapping: str, words: set[str]) -> bool:
    """False only if no rule of an installed mapping fits an array whose name is made of these words."""
    return _may_take_any(files.lineage(mapping), words)


def may_write(mapping: str, model_type: str) -> bool:
    """False only if none of an installed mapping's files fixes this model_type."""
    stated = (file.document.child("config").child("fixed").get("model_type") for file in files.lineage(mapping))
    return any(model_type in str(value) or "${" in str(value) for value in stated)


def _may_take_any(lineage: Sequence[MappingFile], words: set[str]) -> bool:
    stacks = [stack for file in lineage for stack in file.document.child("stacks").values() if stack]
    has_layers = _has_place(stacks, words)
    for file in lineage:
        for rule in file.document.get("rules", ()):
            is_in_reach = "in" not in rule or has_layers or _has_place([rule], words)
            if is_in_reach and _needed_words(rule["from"]) <= words:
                return True
        for component in file.document.child("components").values():
            if not file.is_bundled:
                return True  # A plugin's components might have no end, which compiling them reports.
            if component and "mapping" in component:
                inner = files.lineage_of_component(file, component)
                if _needed_words(component.get("from", "")) <= words and _may_take_any(inner, words):
                    return True
    return False


def _has_place(sections: Sequence[Node], words: set[str]) -> bool:
    return any(_needed_words(place["from"]) <= words for section in sections for place in section.get("places", ()))


def _needed_words(source: str) -> set[str]:
    """Below two modules the last key is not needed, since adapters and quantized weights rename it."""
    *modules, leaf = _NOT_LITERAL.sub(" ", source).replace("/", ".").split(".")
    return words_in(modules if len(modules) >= 2 else [*modules, leaf])
