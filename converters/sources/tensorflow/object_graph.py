"""Decodes the graph of Python objects that TensorFlow 2 saves beside the variables."""

from dataclasses import dataclass
from typing import NamedTuple

from converters.support.protobuf import Message

# Field numbers in TrackableObjectGraph and the messages inside it.
_NODES = 1
_CHILDREN, _ATTRIBUTES, _SLOTS = 1, 2, 3
_CHILD_NODE, _CHILD_NAME = 1, 2
_FULL_NAME, _CHECKPOINT_KEY = 2, 3
_SLOT_WEIGHT, _SLOT_NAME, _SLOT_NODE = 1, 2, 3

# A node's position in the graph.
NodeId = int
ROOT = 0


class Child(NamedTuple):
    # The attribute's name, or the position in a list.
    name: str
    node: NodeId


class Variable(NamedTuple):
    # Its stored name.
    key: str
    # The name that the program gave it, such as `dense/kernel`. It need not be unique.
    full_name: str


class Slot(NamedTuple):
    """A variable that an optimizer keeps for a weight."""

    name: str
    node: NodeId
    weight: NodeId


@dataclass(frozen=True, slots=True)
class Node:
    children: list[Child]
    variables: list[Variable]
    slots: list[Slot]


Graph = list[Node]


def decode(data: bytes) -> Graph:
    """Raises ValueError unless every child is a node of the graph."""
    graph = [_node(message) for message in Message(data).messages(_NODES)]
    if not graph or any(child.node >= len(graph) for node in graph for child in node.children):
        raise ValueError("the object graph lacks a node")
    return graph


def _node(message: Message) -> Node:
    return Node(
        children=[Child(child.text(_CHILD_NAME), child.number(_CHILD_NODE)) for child in message.messages(_CHILDREN)],
        variables=[
            Variable(each.text(_CHECKPOINT_KEY), each.text(_FULL_NAME)) for each in message.messages(_ATTRIBUTES)
        ],
        slots=[_slot(slot) for slot in message.messages(_SLOTS)],
    )


def _slot(message: Message) -> Slot:
    return Slot(message.text(_SLOT_NAME), message.number(_SLOT_NODE), message.number(_SLOT_WEIGHT))
