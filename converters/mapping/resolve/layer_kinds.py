"""Says which layers are of which kind, and holds the arrays to that."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from converters.errors import MappingError
from converters.mapping.language.expressions import Allowance, NoValueError, look_up
from converters.mapping.language.spec import Spec
from converters.mapping.language.stacks import LayerKind
from converters.mapping.resolve.candidates import Match
from converters.mapping.resolve.config.values import shown
from converters.mapping.resolve.layers import Bound, Layers, Numbering
from converters.support import limits
from converters.support.text import fold


class LayerKinds:
    """The kinds of one model's layers."""

    def __init__(self, spec: Spec, sizes: Mapping[str, int], config: Mapping[str, Any]) -> None:
        self._spec, self._sizes = spec, sizes
        self._values = {**config, **sizes}
        self._allowance = Allowance()
        self._layers: dict[LayerKind, frozenset[int]] = {}
        # Why the config cannot say which layers are of a kind.
        self._unknown: dict[LayerKind, str] = {}

    def layers_of(self, kind: LayerKind) -> frozenset[int]:
        """Empty if the config cannot tell, which `problems` then reports."""
        if kind not in self._layers:
            count = self._sizes.get(kind.index, 0)
            if count > limits.LAYERS:
                raise MappingError(f"{self._spec.label(kind.index)} is above the limit of {limits.LAYERS:,}.")
            self._allowance.spend(kind.condition, self._values, times=count)
            try:
                self._layers[kind] = frozenset(layer for layer in range(count) if self._is_of(kind, layer))
            except NoValueError as error:
                self._layers[kind], self._unknown[kind] = frozenset(), str(error)
        return self._layers[kind]

    def _is_of(self, kind: LayerKind, layer: int) -> bool:
        return kind.condition.holds(ChainMap({kind.index: layer}, self._values))

    def includes(self, kind: LayerKind | None, indices: Mapping[str, int]) -> bool:
        """Whether the layer in a tensor's name is of a kind. Without a kind, every layer is meant."""
        return kind is None or indices[kind.index] in self.layers_of(kind)

    def narrowed(self, choice: list[Match], numbering: Numbering) -> list[Match]:
        """Of the rules that could take an array, those for its layers' kind. If there is none, all stay."""
        if len({match.rule.kind for match in choice}) == 1:
            return choice
        return [match for match in choice if self._misfit(match, numbering.layers(match)) is None] or choice

    def _misfit(self, match: Match, layers: Layers) -> tuple[LayerKind, int] | None:
        """A kind that the rule or the place asks for, and the first of the layers that is not of it."""
        for kind in match.kinds:
            allowed = self.layers_of(kind)
            for row in layers.rows():
                if row.layer not in allowed:
                    return kind, row.layer
        return None

    def problems(self, arrays: Sequence[Bound]) -> Iterator[str]:
        """Of the kinds that the config leaves open, and of the arrays that lie in layers of the wrong kind."""
        for kind in dict.fromkeys(kind for stack in self._spec.stacks.values() for kind in stack.kinds.values()):
            self.layers_of(kind)
        for why in dict.fromkeys(self._unknown.values()):
            listed = " or ".join(kind.name for kind, reason in self._unknown.items() if reason == why)
            yield f"{why}, so it is unknown which layers are of the kind {listed}"
        if self._unknown:
            return
        misplaced: dict[LayerKind, dict[str, int]] = {}
        for array in arrays:
            if misfit := self._misfit(array.match, array.layers):
                kind, layer = misfit
                misplaced.setdefault(kind, {})[array.match.weight.stored_name] = layer
        for kind, layers in misplaced.items():
            (label, names), *others = fold(layers, lambda name: name, lambda _: None)
            more = f" and {len(others)} more like it" if others else ""
            yield f"{label}{more}: {kind.index} {layers[names[0]]} is not of the kind {self.explained(kind)}"

    def explained(self, kind: LayerKind) -> str:
        """A kind's name and condition, with the config's values that decide it."""
        cited = []
        for name in kind.condition.names:
            try:
                if name != kind.index:
                    cited.append(f"{self._spec.label(name)} is {shown(look_up(self._values, name))}")
            except NoValueError:
                continue  # The condition did not need it.
        because = f", where {' and '.join(cited)}" if cited else ""
        return f"{kind.name} ({kind.condition.text}){because}"
