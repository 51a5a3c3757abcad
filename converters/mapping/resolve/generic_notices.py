"""Points out the layers that a generic mapping cannot get right from the checkpoint alone.

What marks each kind of layer is listed in configs/conventions/notices.yaml.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

from converters.core.boxes import Shape
from converters.mapping.language.spec import Spec
from converters.support import bundled
from converters.support.text import fold_names, natural_order, some
from converters.weights.selection import Weight

_LAYERS_SHOWN = 4
# A transformer's MLP is 4 times as wide as its patch embedding, so 2 x 2 pixels would prove nothing.
_SMALLEST_TELLING_SIDE = 3


@dataclass(frozen=True)
class _Mark:
    leaf: re.Pattern[str]
    layer: re.Pattern[str] | None
    ranks: Sequence[int]
    beside: str | None
    is_alone: bool
    mapping: str | None

    @classmethod
    def of(cls, node: Mapping[str, Any]) -> "_Mark":
        return cls(
            leaf=re.compile(node["leaf"]),
            layer=re.compile(node["layer"]) if "layer" in node else None,
            ranks=node.get("ranks", ()),
            beside=node.get("beside"),
            is_alone=node.get("is_alone", False),
            mapping=node.get("mapping"),
        )


class _Kind(NamedTuple):
    cause: str
    advice: str
    marks: list[_Mark]
    # The notice lists arrays instead of layers.
    names_arrays: bool = False

    def notice(self, names: Iterable[str]) -> str:
        labels = fold_names(sorted(set(names), key=natural_order))
        return f"{self.cause}: {some(labels, _LAYERS_SHOWN)}. {self.advice}"


class _Kinds(NamedTuple):
    by_name: list[_Kind]
    # Its marks are those of a dense layer.
    flatten: _Kind
    convolutions: list[_Mark]
    cells: list[_Mark]


class _Marked(NamedTuple):
    """An array that a mark fits."""

    layer: str
    name: str
    shape: Shape


def is_generic_mapping(spec: Spec) -> bool:
    """Whether this is `flax` or `tensorflow`. Whoever has a mapping of their own has decided these things already."""
    return spec.is_installed and spec.is_generic and not spec.as_stored


def notices(spec: Spec, weights: Sequence[Weight]) -> Iterator[str]:
    """One notice for each kind of layer that may have come out wrong."""
    kinds, layers = _kinds(), _Layers(weights, spec.name)
    for kind in kinds.by_name:
        if marked := layers.marked(kind.marks):
            yield kind.notice(array.name if kind.names_arrays else array.layer for array in marked)
    convolutions = layers.marked(kinds.convolutions)
    dense = layers.marked(kinds.flatten.marks) if convolutions else []
    # A recurrent cell's kernel is a matrix too, but takes a sequence.
    cells = {array.layer for array in layers.marked(kinds.cells)}
    dense = [array for array in dense if array.layer not in cells]
    if flattened := _after_a_flatten(dense, convolutions):
        yield kinds.flatten.notice(array.layer for array in flattened)


@cache
def _kinds() -> _Kinds:
    document = bundled.conventions("notices")
    advice, flatten = document["advice"], document["flatten"]

    def marks(nodes: list[Mapping[str, Any]]) -> list[_Mark]:
        return [_Mark.of(node) for node in nodes]

    by_name = [
        _Kind(kind["cause"], kind.get("advice", advice), marks(kind["marks"]), kind.get("names_arrays", False))
        for kind in document["kinds"]
    ]
    after_flatten = _Kind(flatten["cause"], advice, marks(flatten["dense"]))
    return _Kinds(by_name, after_flatten, marks(flatten["convolutions"]), marks(flatten["cells"]))


class _Layers:
    """The weights by their leaves, since there are few leaves however many layers there are."""

    def __init__(self, weights: Sequence[Weight], mapping: str) -> None:
        self._mapping = mapping
        self._by_leaf: dict[str, dict[str, Weight]] = defaultdict(dict)
        for weight in weights:
            layer, _, leaf = weight.name.rpartition(".")
            if "/" in leaf:
                layer, _, leaf = weight.name.rpartition("/")
            self._by_leaf[leaf][layer] = weight

    @cached_property
    def _sizes(self) -> Counter[str]:
        """How many arrays each layer has."""
        return Counter(layer for layers in self._by_leaf.values() for layer in layers)

    def marked(self, marks: Iterable[_Mark]) -> list[_Marked]:
        return [array for mark in marks if mark.mapping in (None, self._mapping) for array in self._with_mark(mark)]

    def _with_mark(self, mark: _Mark) -> Iterator[_Marked]:
        for leaf in filter(mark.leaf.fullmatch, self._by_leaf):
            for layer, weight in self._by_leaf[leaf].items():
                if mark.ranks and len(weight.array.shape) not in mark.ranks:
                    continue
                if mark.beside and layer not in self._by_leaf.get(mark.beside, ()):
                    continue
                if mark.is_alone and self._sizes[layer] > 1:
                    continue
                if mark.layer is None:
                    yield _Marked(layer or weight.name, weight.name, weight.array.shape)
                elif found := mark.layer.search(layer):
                    inner_start = found.start("inner") if "inner" in mark.layer.groupindex else len(layer)
                    yield _Marked(layer[:inner_start] or layer, weight.name, weight.array.shape)


def _after_a_flatten(dense: Sequence[_Marked], convolutions: Sequence[_Marked]) -> list[_Marked]:
    """The dense layers whose inputs are several pixels of some convolution's channels, by the best evidence at hand."""
    channels = {convolution.shape[-1] for convolution in convolutions} - {0}
    taken = Counter(layer.shape[0] for layer in dense)
    given = Counter(layer.shape[1] for layer in dense)
    pixels = {width: [width // count for count in channels if width % count == 0] for width in taken.keys() - channels}
    possible = [width for width in pixels if width and pixels[width]]

    from_no_dense_layer = {width for width in possible if not given[width]}
    taken_more_than_given = {width for width in possible if taken[width] > given[width]}
    # An autoencoder gives the same width again, to make an image of it.
    square_images = {width for width in possible if any(map(_is_square_image, pixels[width]))}
    widths = from_no_dense_layer or taken_more_than_given or square_images
    return [layer for layer in dense if layer.shape[0] in widths]


def _is_square_image(pixels: int) -> bool:
    side = math.isqrt(pixels)
    return side >= _SMALLEST_TELLING_SIDE and side * side == pixels
