"""Lists the arrays of Keras 2's .h5 format, which stores each variable under its layer and then its own name."""

import re
from collections.abc import Collection
from dataclasses import replace

from converters.sources.keras.hdf5 import Group
from converters.sources.keras.listing import Listing
from converters.sources.keras_models.average_names import AverageNames, Path
from converters.sources.keras_models.classes import without_counter
from converters.sources.keras_models.config import SavedObject, parse_config
from converters.sources.keras_models.depthwise import DepthwiseLayers
from converters.storage import Location

_MODEL, _OPTIMIZER, _TOP_LEVEL = "model_weights", "optimizer_weights", "top_level_model_weights"
# TensorFlow ends a variable's name with the number of its output.
_OUTPUT = re.compile(r":[0-9]+$")


def has_names(root: Group) -> bool:
    """A whole model has its layers in a group, and a file of weights has them at the top."""
    return any(group.lists_layers for group in (root, *root.groups.values()))


def list_arrays(root: Group, file: Location) -> Listing:
    layers = root if root.lists_layers else root.groups.get(_MODEL, root)
    depthwise_layers = DepthwiseLayers(_config(root, file))
    arrays = {array.name: array for array in root.all_datasets()}
    variable_names: dict[str, Path] = {}
    for layer_name, layer in layers.groups.items():
        names = {array.name: _without_output(array.path[len(layer.path) :]) for array in layer.all_datasets()}
        variable_names |= names
        for stored_name, variable_name in names.items():
            path = _path(layer_name, variable_name, names.values())
            arrays[stored_name] = replace(arrays[stored_name], path=depthwise_layers.renamed(path))

    if layers is not root and _OPTIMIZER in root.groups:
        averages = AverageNames(variable_names)
        for array in root.groups[_OPTIMIZER].all_datasets():
            arrays[array.name] = replace(
                array, is_state=True, average_of=averages.weight_of(_without_output(array.path))
            )
    return Listing(list(arrays.values()))


def _without_output(name: Path) -> Path:
    return (*name[:-1], _OUTPUT.sub("", name[-1]))


def _path(layer: str, variable: Path, all_of_layer: Collection[Path]) -> Path:
    """A variable's name mostly repeats its layer's. In a nested model, it starts with that of an inner layer."""
    if layer == _TOP_LEVEL:
        return variable
    if layer in variable[:-1]:
        return variable[variable.index(layer) :]
    # TensorFlow 1 adds a counter to the scope of a layer that is built a second time.
    if without_counter(variable[0]) == layer and all(other[0] == variable[0] for other in all_of_layer):
        return (layer, *variable[1:])
    return (layer, *variable)


def _config(root: Group, file: Location) -> SavedObject | None:
    text = root.attributes.get("model_config")
    return parse_config(text.encode(errors="replace"), file) if text else None
