"""Reads the tree that Keras's OrbaxCheckpoint callback saves, which sorts variables into four collections."""

from dataclasses import replace

from converters.sources.base import Array, Checkpoint
from converters.sources.keras_averages import AverageNames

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
    marked = {}
    for array in arrays:
        if array.name in weights:
            marked[array.name] = replace(array, path=weights[array.name])
        else:
            average_of = averages.weight_of(array.path) if array.path[0] == _OPTIMIZER else None
            marked[array.name] = replace(array, is_state=True, average_of=average_of)
    return replace(checkpoint, arrays=marked, generic_mapping="tensorflow")


def _is_weight(array: Array) -> bool:
    return array.path[0] in _WEIGHTS and not array.path[-1].startswith(_SEED)
