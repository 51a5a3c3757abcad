"""Reads the tree that Keras's OrbaxCheckpoint callback saves, which sorts variables into four collections."""

from dataclasses import replace

from converters.sources.base import Array, Checkpoint
from converters.sources.keras_models.average_names import AverageNames
from converters.sources.keras_models.config import SavedObject, parse_config
from converters.sources.keras_models.depthwise import DepthwiseLayers
from converters.storage import Location
from converters.support.untrusted import json_object, parsing

_WEIGHTS = {"trainable_variables", "non_trainable_variables"}
_OPTIMIZER, _METRICS = "optimizer_variables", "metrics_variables"
_COLLECTIONS = {*_WEIGHTS, _OPTIMIZER, _METRICS}
_SEED = "seed_generator_state"


def with_keras_roles(checkpoint: Checkpoint) -> Checkpoint:
    """Puts each layer's variables side by side again, and marks the state. Any other tree is left as it is."""
    arrays = checkpoint.arrays.values()
    if not arrays or not all(len(array.path) > 1 and array.path[0] in _COLLECTIONS for array in arrays):
        return checkpoint
    weights = {array.name: array.path[1:] for array in arrays if _is_weight(array)}
    # The same path in both collections shows that something else than Keras wrote the tree.
    if not weights or len(set(weights.values())) < len(weights):
        return checkpoint

    averages = AverageNames(weights)
    depthwise_layers = DepthwiseLayers(_config(checkpoint.folder))
    marked = {}
    for array in arrays:
        if array.name in weights:
            marked[array.name] = replace(array, path=depthwise_layers.renamed(weights[array.name]))
        else:
            average_of = averages.weight_of(array.path) if array.path[0] == _OPTIMIZER else None
            marked[array.name] = replace(array, is_state=True, average_of=average_of)
    former_paths = {array.name: array.path for array in arrays}
    return replace(checkpoint, arrays=marked, generic_mapping="tensorflow", former_paths=former_paths)


def _is_weight(array: Array) -> bool:
    return array.path[0] in _WEIGHTS and not array.path[-1].startswith(_SEED)


def _config(tree: Location) -> SavedObject | None:
    """The model's config is another item of the step, unless only the weights were saved."""
    file = tree.parent / "model_config/_strings.json"
    if not file.file():
        return None
    with parsing(file):
        text = json_object(file.read())["config"].encode()
    return parse_config(text, file)
