"""Readable names for variables, and which of them are not weights, from the object graph.

Keras 3 stores the model's weights under the optimizer's keys, so the keys cannot tell what a weight is. A weight is
whatever the graph's root reaches without passing through an optimizer.
"""

import re
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from converters.errors import SourceError
from converters.sources.base import Array
from converters.sources.conventions import is_optimizer_name
from converters.sources.tensorflow.object_graph import ROOT, Child, Graph, NodeId, Variable
from converters.support import limits
from converters.support.text import counted

_VALUE_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"
_BOOKKEEPING = {
    "save_counter",
    "keras_api",
    "_metrics_variables",
    "_compile_metrics",
    "_loss_tracker",
    "seed_generator",
    "_seed_generators",
    "_random_generator",
}
_SEED = "seed_generator_state"
# Here model.export() of Keras 3.8 to 3.12 stores a second copy of each variable.
_ALL_VARIABLES = "_all_variables"
# Two lists of a Keras 3 optimizer, in the same order.
_TRAINED, _AVERAGES = "_trainable_variables", "_model_variables_moving_average"
# Keras reaches layers through lists, whose positions say nothing.
_POSITIONAL = re.compile(r"layer(_with_weights)?-[0-9]+|_(operations|layers|functional)\w*|_?(\w+_)?variables")
_UNTRACKED_NOTICE = (
    "Only the optimizer holds {}, as happens to Keras 3 layers in a Python list or dict. The checkpoint lacks those "
    "layers' other variables, such as batch statistics. model.export() saves them all."
)

Path = tuple[str, ...]
Variables = dict[NodeId, Variable]
# Gives the checksums of the array with a stored name.
Checksums = Callable[[str], tuple[int, ...]]


class Named(NamedTuple):
    arrays: dict[str, Array]
    notices: tuple[str, ...]
    former_paths: dict[str, Path]


def from_keys(arrays: dict[str, Array]) -> dict[str, Array]:
    """The arrays with the paths that their keys spell, as in TensorFlow 1."""
    return {key: replace(array, path=tuple(key.split("/"))) for key, array in arrays.items()}


def from_graph(arrays: dict[str, Array], graph: Graph, checksums: Checksums) -> Named:
    """The arrays with their paths in the model, and with training state and moving averages marked."""
    variables = {
        node_id: variable for node_id, node in enumerate(graph) for variable in node.variables if variable.key in arrays
    }
    reached = _paths_from_root(graph, variables)
    untracked = {node: path for node, path in _trained(graph).items() if node in variables and node not in reached}
    weights = {node: path for node, path in (reached | untracked).items() if node in variables}
    former = _readable(weights, variables)
    for copy in _listed_twice(weights, variables, checksums):
        del weights[copy]
    readable = _readable(weights, _with_outer_layers(weights, variables))
    averaged = _averaged_weights(graph)

    named = from_keys(arrays)
    for node, variable in variables.items():
        array = arrays[variable.key]
        if node in weights:
            named[variable.key] = replace(array, path=readable[node])
        else:
            weight = variables.get(averaged[node]) if node in averaged else None
            path = tuple(variable.key.removesuffix(_VALUE_SUFFIX).split("/"))
            named[variable.key] = replace(array, path=path, is_state=True, average_of=weight.key if weight else None)
    notices = (_UNTRACKED_NOTICE.format(counted(len(untracked), "weight")),) if untracked else ()
    former_paths = {variables[node].key: path for node, path in former.items() if path != readable.get(node)}
    return Named(named, notices, former_paths)


def _listed_twice(paths: dict[NodeId, Path], variables: Variables, checksums: Checksums) -> list[NodeId]:
    """The variables in a SavedModel's last list that have the name and the bytes of one outside it."""

    def identity(node: NodeId) -> tuple[str, tuple[int, ...]]:
        return variables[node].full_name, checksums(variables[node].key)

    listed = {node for node, path in paths.items() if path[:1] == (_ALL_VARIABLES,)}
    if not listed:
        return []
    originals = {identity(node) for node in paths if node not in listed}
    return [node for node in listed if identity(node) in originals]


def _is_state(child: Child, graph: Graph, variables: Variables) -> bool:
    if child.name in _BOOKKEEPING or _is_optimizer(child.node, graph):
        return True
    return child.node in variables and variables[child.node].full_name.endswith(_SEED)


def _is_optimizer(node: NodeId, graph: Graph) -> bool:
    """Judged by what it holds, since the user may have given it any name."""
    members = {child.name for child in graph[node].children}
    if graph[node].slots or "_iterations" in members or "beta1_power" in members:
        return True
    return "iter" in members and "learning_rate" in members


def _paths_from_root(graph: Graph, variables: Variables) -> dict[NodeId, Path]:
    """The shortest path to each node that avoids training state.

    Lists of variables are entered last, so that a variable's own attribute name wins over its place in a list.
    """
    paths: dict[NodeId, Path] = {}
    postponed = deque[tuple[NodeId, Path]]([(ROOT, ())])
    while postponed:
        start, path = postponed.popleft()
        if start in paths:
            continue
        paths[start] = path
        queue = deque([start])
        while queue:
            node = queue.popleft()
            if len(paths[node]) > limits.NESTING:
                raise SourceError(f"The checkpoint's object graph is deeper than the limit of {limits.NESTING} levels.")
            for child in graph[node].children:
                if child.node in paths or _is_state(child, graph, variables):
                    continue
                child_path = (*paths[node], child.name)
                if _lists_variables(child, graph):
                    postponed.append((child.node, child_path))
                else:
                    paths[child.node] = child_path
                    queue.append(child.node)
    return paths


def _lists_variables(child: Child, graph: Graph) -> bool:
    return bool(graph[child.node].children) and (child.name.endswith("variables") or is_optimizer_name(child.name))


def _trained(graph: Graph) -> dict[NodeId, Path]:
    """What Keras 3 optimizers train. Nothing else reaches the weights of layers that lie in a Python list."""
    lists = [child.node for node in graph for child in node.children if child.name == _TRAINED]
    return {entry.node: ("trainable_variables", entry.name) for node in lists for entry in graph[node].children}


def _with_outer_layers(paths: dict[NodeId, Path], variables: Variables) -> Variables:
    """Gives a variable the outer layers' names that its neighbours have.

    Keras leaves them out of one that is added after the model was built, such as a LoRA factor or a quantized kernel.
    """
    in_layers = {node: path for node, path in paths.items() if path and not path[-1].isdecimal()}
    fullest: dict[Path, str] = {}
    for node, path in in_layers.items():
        layer_name = variables[node].full_name.rpartition("/")[0]
        fullest[path[:-1]] = max(fullest.get(path[:-1], ""), layer_name, key=len)
    completed = dict(variables)
    for node, path in in_layers.items():
        layer_name, _, own_name = variables[node].full_name.rpartition("/")
        if layer_name and fullest[path[:-1]].endswith(f"/{layer_name}"):
            completed[node] = variables[node]._replace(full_name=f"{fullest[path[:-1]]}/{own_name}")
    return completed


def _readable(paths: dict[NodeId, Path], variables: Variables) -> dict[NodeId, Path]:
    """Where a path goes through a list, the variable's own name takes its place from there on, if that is unique.

    So `model/_operations/1/_kernel` becomes `dense/kernel`. Its owner, the part before the list, is `model`.
    """
    owners = {node: tuple(takewhile(_is_meaningful, path)) for node, path in paths.items()}
    uses = Counter((owner, variables[node].full_name) for node, owner in owners.items())
    has_several_owners = len(set(owners.values())) > 1
    readable = {}
    for node, path in paths.items():
        owner, full_name = owners[node], variables[node].full_name
        is_named_and_listed = bool(full_name) and len(owner) < len(path) - 1
        if is_named_and_listed and uses[owner, full_name] == 1:
            prefix = owner if has_several_owners else ()
            readable[node] = (*prefix, *full_name.split("/"))
        elif is_named_and_listed and path[-1].isdecimal():
            readable[node] = (*path, full_name.rpartition("/")[2])
        else:
            *parents, last = path or (full_name,)
            readable[node] = (*parents, last.removeprefix("_"))
    return readable


def _is_meaningful(key: str) -> bool:
    return not _POSITIONAL.fullmatch(key)


def _averaged_weights(graph: Graph) -> dict[NodeId, NodeId]:
    """From each moving average to its weight. Keras 2 keeps averages in slots, and Keras 3 in a list."""
    weights = {slot.node: slot.weight for node in graph for slot in node.slots if slot.name == "average"}
    for node in graph:
        members = dict(node.children)
        if _AVERAGES in members and _TRAINED in members:
            weight_at = dict(graph[members[_TRAINED]].children)
            for position, average in graph[members[_AVERAGES]].children:
                if position in weight_at:
                    weights[average] = weight_at[position]
    return weights
