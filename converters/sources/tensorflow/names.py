"""Readable names for variables, and which of them are not weights, from the object graph."""

import re
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from converters.sources.base import Array
from converters.sources.conventions import is_optimizer_name
from converters.sources.tensorflow.proto import Message
from converters.support import limits
from converters.support.text import counted

_CHILDREN, _ATTRIBUTES, _SLOTS = 1, 2, 3
_VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"
_BOOKKEEPING = {
    *("save_counter", "keras_api", "_metrics_variables", "_compile_metrics", "_loss_tracker"),
    *("seed_generator", "_seed_generators", "_random_generator"),
}
_SEED, _TRAINED = "seed_generator_state", "_trainable_variables"
# Members that only an optimizer has, whatever the user called it.
_OPTIMIZER_MEMBERS = {"_iterations", "beta1_power"}
# Keras reaches layers through lists, whose positions say nothing.
_POSITIONAL = re.compile(r"layer(_with_weights)?-[0-9]+|_(operations|layers|functional)\w*|_?(\w+_)?variables")
_STRAYS = (
    "Only the optimizer holds {}, as happens to Keras 3 layers in a Python list or dict. The checkpoint lacks those "
    "layers' other variables, such as batch statistics. model.export() saves them all."
)

Path = tuple[str, ...]


class _Variable(NamedTuple):
    key: str
    full_name: str


def with_model_paths(arrays: dict[str, Array], graph: Message | None) -> tuple[dict[str, Array], list[str]]:
    """Also gives notices."""
    named = {name: replace(array, path=tuple(name.split("/"))) for name, array in arrays.items()}
    found, notices = _from_graph(arrays, graph.messages(1)) if graph else ({}, [])
    return named | found, notices


def _from_graph(arrays: dict[str, Array], nodes: list[Message]) -> tuple[dict[str, Array], list[str]]:
    children = [[(child.text(2), child.number(1)) for child in node.messages(_CHILDREN)] for node in nodes]
    variables = {
        node: _Variable(attribute.text(3), attribute.text(2))
        for node, message in enumerate(nodes)
        for attribute in message.messages(_ATTRIBUTES)
        if attribute.text(3) in arrays
    }

    def is_state(name: str, node: int) -> bool:
        members = {member for member, _ in children[node]}
        if _SLOTS in nodes[node] or members & _OPTIMIZER_MEMBERS or {"iter", "learning_rate"} <= members:
            return True
        return name in _BOOKKEEPING or (node in variables and variables[node].full_name.endswith(_SEED))

    # Keras 3 stores the model's weights under the optimizer's keys, so a weight is whatever the model reaches.
    paths = _shortest_paths(children, is_state)
    trained = (pair for members in children for name, node in members if name == _TRAINED for pair in children[node])
    # It does not track the layers in a model's Python lists, which leaves only the optimizer to reach their weights.
    strays = {node: ("trainable_variables", at) for at, node in trained if node in variables and node not in paths}
    weights = {node: path for node in variables if (path := paths.get(node, strays.get(node))) is not None}
    names, averages = _readable(weights, variables), _averages(nodes, children)
    found = {}
    for node, (key, _) in variables.items():
        if node in weights:
            found[key] = replace(arrays[key], path=names[node])
        else:
            original = variables.get(averages.get(node, -1), (None,))[0]
            path = tuple(key.removesuffix(_VALUE).split("/"))
            found[key] = replace(arrays[key], path=path, is_state=True, average_of=original)
    return found, [_STRAYS.format(counted(len(strays), "weight"))] if strays else []


def _readable(paths: dict[int, Path], variables: dict[int, _Variable]) -> dict[int, Path]:
    """Where a path goes through a list, the variable's own name takes its place from there on, if that is unique."""
    owners = {node: tuple(takewhile(lambda key: not _POSITIONAL.fullmatch(key), path)) for node, path in paths.items()}
    uses = Counter((owner, variables[node].full_name) for node, owner in owners.items())
    has_one_owner = len(set(owners.values())) == 1
    names = {}
    for node, path in paths.items():
        owner, full_name = owners[node], variables[node].full_name
        is_listed = len(owner) < len(path) - 1
        if is_listed and full_name and uses[owner, full_name] == 1:
            names[node] = (*(() if has_one_owner else owner), *full_name.split("/"))
        elif is_listed and full_name and path[-1].isdecimal():
            names[node] = (*path, full_name.rpartition("/")[2])
        else:
            *parents, leaf = path or (full_name,)
            names[node] = (*parents, leaf.removeprefix("_"))
    return names


def _shortest_paths(children: list[list[tuple[str, int]]], avoid: Callable[[str, int], bool]) -> dict[int, Path]:
    """A variable's own attribute name wins over its place in an optimizer or a list, however short that path is."""
    paths: dict[int, Path] = {0: ()}
    queue, listed = deque([0]), deque[tuple[int, Path]]()
    while queue or listed:
        if not queue:
            node, path = listed.popleft()
            if paths.setdefault(node, path) is not path:
                continue
        else:
            node = queue.popleft()
        if len(paths[node]) > limits.NESTING:
            raise ValueError(f"the object graph is deeper than the limit of {limits.NESTING} levels")
        for name, child in children[node]:
            if child not in paths and not avoid(name, child):
                if children[child] and (name.endswith("variables") or is_optimizer_name(name)):
                    listed.append((child, (*paths[node], name)))
                else:
                    paths[child] = (*paths[node], name)
                    queue.append(child)
    return paths


def _averages(nodes: list[Message], children: list[list[tuple[str, int]]]) -> dict[int, int]:
    """From the node of each moving average to the node of its weight."""
    found = {
        slot.number(3): slot.number(1) for node in nodes for slot in node.messages(_SLOTS) if slot.text(2) == "average"
    }
    for members in map(dict, children):
        if "_model_variables_moving_average" in members and _TRAINED in members:
            weights = dict(children[members[_TRAINED]])
            averages = children[members["_model_variables_moving_average"]]
            found |= {node: weights[position] for position, node in averages if position in weights}
    return found
