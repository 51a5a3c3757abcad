"""A mapping's `stacks` as typed data: the kinds of layer, and the places where a checkpoint may keep the layers."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from converters.mapping.language import expressions
from converters.mapping.language.expressions import Expression
from converters.mapping.language.yaml_file import Node, at

# The length of a cycle that is counted from the names in one place.
AUTO = "auto"


@dataclass(frozen=True, eq=False)
class LayerKind:
    """Some of a stack's layers, such as those with experts."""

    name: str
    # The name of the stack's index.
    index: str
    # Over that index, the sizes and the config.
    condition: Expression


@dataclass(frozen=True, eq=False)
class Place:
    """One way in which a checkpoint may keep a stack of layers."""

    # The name of the stack's index, such as `layer`.
    index: str
    prefix: str
    # The dimension that holds the layers, if they are not in the name.
    dim: int | None
    # The length of a cycle of layers: a number, AUTO, or the name of a size.
    cycle: int | str | None
    # The dimension that holds a cycle's first slots, if the slot is not in the name.
    slot_dim: int | None
    # It has only the last layer of each cycle.
    holds_last_slot: bool
    # All its layers are of this kind.
    kind: LayerKind | None
    # Its layers are numbered after those of the other places.
    is_last: bool
    # hf2orbax writes this form.
    is_reversed_into: bool
    # If given, hf2orbax puts this before the names, and not the prefix of the mapping's `reverse`.
    reverse_prefix: str | None

    @cached_property
    def layer_dims(self) -> tuple[int, ...]:
        """The dimensions that are not a single layer's, in rising order."""
        return tuple(sorted(dim for dim in (self.dim, self.slot_dim) if dim is not None))


@dataclass(frozen=True)
class Stack:
    """Repeated layers: the prefix of their tensors' names, and where a checkpoint may keep them."""

    prefix: str
    places: tuple[Place, ...]
    kinds: Mapping[str, LayerKind]

    def keeps_last_slot_apart(self, place: Place) -> bool:
        """Whether the last layer of each of this place's cycles has a place of its own."""
        return any(other.holds_last_slot and other.cycle == place.cycle for other in self.places)


def compile_stack(index: str, stack: Node) -> Stack:
    kinds = {}
    for name, condition in stack.child("kinds").items():
        with at(stack["kinds"].place_of(name)):
            kinds[name] = LayerKind(name, index, expressions.parse(condition))
    places = []
    for place in stack.get("places", ()):
        with at(place.where):
            places.append(compile_place(index, place, kinds))
    return Stack(stack.get("to", ""), tuple(places), kinds)


def compile_place(index: str, node: Node, kinds: Mapping[str, LayerKind]) -> Place:
    """Raises ValueError with what is wrong."""
    reverse = node.get("reverse", False)
    place = Place(
        index=index,
        prefix=node["from"],
        dim=node.get("axis"),
        cycle=node.get("cycle"),
        slot_dim=node.get("slot_axis"),
        holds_last_slot="slot" in node,
        kind=kind_of(node, kinds),
        is_last=node.get("last", False),
        is_reversed_into=reverse is not False,
        reverse_prefix=reverse["prefix"] if isinstance(reverse, Node) else None,
    )
    if place.slot_dim is not None and (place.slot_dim == place.dim or place.holds_last_slot):
        raise ValueError("`slot_axis` must be another axis than `axis`, and cannot go with `slot`")
    if place.holds_last_slot and place.cycle == AUTO:
        raise ValueError("one slot does not show a cycle's length. Give `cycle` a number, or the name of a size")
    return place


def kind_of(node: Node, kinds: Mapping[str, LayerKind]) -> LayerKind | None:
    """The kind that a rule, a place or a join names. Raises ValueError if it is not among these."""
    if "kind" not in node:
        return None
    if node["kind"] not in kinds:
        raise ValueError(f"the `kinds` of its stack lack {node['kind']!r}")
    return kinds[node["kind"]]
