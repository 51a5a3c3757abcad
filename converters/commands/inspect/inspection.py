"""What `converters.inspect` returns."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from converters.commands.inspect.tree import ArrayInfo, Tree
from converters.core import dtypes
from converters.sources.base import SeveralItems
from converters.storage import locate
from converters.support.text import counted, printable, some


@dataclass(frozen=True)
class Inspection:
    """str() gives the text of `convert inspect`, and as_dict() its JSON."""

    source: str
    # The command that exports this format.
    command: str
    steps: tuple[str, ...]
    # From a step's name to its fault, such as "unfinished".
    unusable_steps: Mapping[str, str]
    # The step whose arrays are described.
    step: str
    items: tuple[str, ...]
    # More than one if several items could be the weights, and none was named.
    trees: tuple[Tree, ...]
    notices: tuple[str, ...]
    lists_training_state: bool

    @property
    def item(self) -> str | None:
        return self._only_tree().item

    @property
    def arrays(self) -> Mapping[str, ArrayInfo]:
        return self._only_tree().arrays

    @property
    def damaged(self) -> Mapping[str, str]:
        return self._only_tree().damaged

    @property
    def mappings(self) -> tuple[str, ...]:
        return self._only_tree().mappings

    def _only_tree(self) -> Tree:
        if len(self.trees) > 1:
            raise SeveralItems.of(locate(self.source), [str(tree.item) for tree in self.trees])
        return self.trees[0]

    def as_dict(self) -> dict[str, Any]:
        return {
            "command": self.command,
            "steps": list(self.steps),
            "unusable_steps": dict(self.unusable_steps),
            "step": self.step,
            "items": list(self.items),
            "item": self.item,
            "bytes": self._only_tree().nbytes,
            "arrays": {name: _as_dict(array) for name, array in self.arrays.items()},
            "damaged": dict(self.damaged),
            "mappings": list(self.mappings),
        }

    def __str__(self) -> str:
        return printable("\n".join(self._lines()))

    def _lines(self) -> Iterator[str]:
        yield f"Steps: {some(self.steps)}"
        names_by_fault = defaultdict(list)
        for name, fault in self.unusable_steps.items():
            names_by_fault[fault].append(name)
        for fault, names in names_by_fault.items():
            yield f"{counted(len(names), 'step')} {fault}: {some(names, 4)}"
        if self.items:
            yield f"Items: {', '.join(self.items)}"
        for tree in self.trees:
            yield ""
            yield from tree.lines(self.step, self.lists_training_state)


def _as_dict(array: ArrayInfo) -> dict[str, Any]:
    return {
        "shape": list(array.shape),
        "dtype": dtypes.name(array.dtype),
        "bytes": array.nbytes,
        "sharding": deepcopy(array.sharding),
        "training_state": array.is_training_state,
    }
