"""Compiles `stacks`: the kinds of layer, and the places where a checkpoint may keep the layers."""

from collections.abc import Mapping

from converters.mapping.language import expressions
from converters.mapping.language.spec import AUTO, LayerKind, Place, Stack
from converters.mapping.language.yaml_file import Node, at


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
