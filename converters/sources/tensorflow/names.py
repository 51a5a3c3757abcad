"""Readable names for variables, and which of them are not weights, from the object graph."""

import re
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import replace

from converters import limits
from converters.sources.base import Array
from converters.sources.conventions import is_optimizer_name
from converters.sources.tensorflow.proto import Message

_CHILDREN, _ATTRIBUTES, _SLOTS = 1, 2, 3
_VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"
_BOOKKEEPING = {"save_counter", "keras_api", "_metrics_variables", "_compile_metrics", "_loss_tracker"}
_GENERATORS = {"seed_generator", "_seed_generators", "_random_generator"}
# Members that only an optimizer has, whatever the user called it.
_OPTIMIZER_MEMBERS = {"_iterations", "beta1_power"}
# Keras reaches layers through lists, whose positions say nothing.
_POSITIONAL = re.compile(r"layer(_with_weights)?-[0-9]+|_(operations|layers|functional)\w*|_?(\w+_)?variables")

Path = tuple[str, ...]


def with_model_paths(arrays: dict[str, Array], graph: Message | None) -> dict[str, Array]:
    named = {name: replace(array, path=tuple(name.split("/"))) for name, array in arrays.items()}
    return named | _from_graph(arrays, graph.messages(1)) if graph else named


def _from_graph(arrays: dict[str, Array], nodes: list[Message]) -> dict[str, Array]:
    children = [[(child.text(2), child.number(1)) for child in node.messages(_CHILDREN)] for node in nodes]
    variables = {
        node: (attribute.text(3), attribute.text(2))
        for node, message in enumerate(nodes)
        for attribute in message.messages(_ATTRIBUTES)
        if attribute.text(3) in arrays
    }

    def is_state(name: str, node: int) -> bool:
        members = {member for member, _ in children[node]}
        is_optimizer = _SLOTS in nodes[node] or members & _OPTIMIZER_MEMBERS or {"iter", "learning_rate"} <= members
        return bool(is_optimizer) or is_optimizer_name(name) or name in _BOOKKEEPING or name in _GENERATORS

    # Keras 3 stores the model's weights under the optimizer's keys, so a weight is whatever the model reaches.
    paths = _shortest_paths(children, is_state)
    weights = {node: paths[node] for node in variables if node in paths}
    averages = _averages(nodes, children)
    full_names = Counter(variables[node][1] for node in weights)
    found = {}
    for node, (key, full_name) in variables.items():
        if node not in weights:
            original = variables.get(averages.get(node, -1), (None,))[0]
            path = tuple(key.removesuffix(_VALUE).split("/"))
            found[key] = replace(arrays[key], path=path, is_state=True, average_of=original)
        elif any(map(_POSITIONAL.fullmatch, weights[node][:-1])) and full_name and full_names[full_name] == 1:
            found[key] = replace(arrays[key], path=tuple(full_name.split("/")))
        else:
            *parents, leaf = weights[node] or (full_name,)
            found[key] = replace(arrays[key], path=(*parents, leaf.removeprefix("_")))
    return found


def _shortest_paths(children: list[list[tuple[str, int]]], avoid: Callable[[str, int], bool]) -> dict[int, Path]:
    """A variable's own attribute name wins over its place in a list of all variables, however short that path is."""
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
                if name.endswith("variables") and children[child]:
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
        if "_model_variables_moving_average" in members and "_trainable_variables" in members:
            weights = dict(children[members["_trainable_variables"]])
            averages = children[members["_model_variables_moving_average"]]
            found |= {node: weights[position] for position, node in averages if position in weights}
    return found
