"""Lists the arrays of a .keras or .weights.h5 file, in which a layer's variables are only numbered."""

from collections.abc import Iterator
from dataclasses import replace

from converters.sources.base import Array
from converters.sources.keras import averages
from converters.sources.keras.hdf5 import Group
from converters.sources.keras.layers import VARIABLES, Layer, read_model, saved_name
from converters.sources.keras.listing import Listing
from converters.sources.keras_models.config import SavedObject
from converters.support.text import some_names

Path = tuple[str, ...]

_NUMBERED_NOTICE = (
    "The file does not show what the variables of {} are, so they keep their numbers and their axes. That happens to "
    "custom layers, and to those that no saved config describes. --like finds them from your PyTorch module; "
    "model.export() in Keras saves their names."
)


def has_variables(root: Group) -> bool:
    return VARIABLES in root.groups or any(VARIABLES in array.path for array in root.all_datasets())


def list_arrays(root: Group, config: SavedObject | None) -> Listing:
    model = read_model(root, config)
    layers = list(_walk(model, ()))
    pairing = averages.pair(model, root)
    # An array that belongs to no layer keeps the path that it has in the file.
    arrays = {array.name: array for array in root.all_datasets()}
    unknown = []
    for path, layer in layers:
        # The model's own variables need a name in front of their numbers.
        owner = path or (saved_name(root) or "model",)
        if layer.arrays and layer.variables is None:
            unknown.append(".".join(owner))
        arrays.update((array.name, array) for array in _named(layer, owner))
        for array in (array for group in layer.state for array in group.all_datasets()):
            arrays[array.name] = replace(array, is_state=True, average_of=pairing.weights.get(array.name))
    notices = (_NUMBERED_NOTICE.format(some_names(unknown, 4)),) if unknown else ()
    return Listing(list(arrays.values()), notices, pairing.obstacle)


def _walk(layer: Layer, parent: Path) -> Iterator[tuple[Path, Layer]]:
    path = parent + layer.keys
    yield path, layer
    for child in layer.children:
        yield from _walk(child, path)


def _named(layer: Layer, owner: Path) -> Iterator[Array]:
    for position, array in enumerate(layer.arrays):
        leaf = layer.variables[position].name if layer.variables else array.path[-1]
        yield replace(array, path=(*owner, leaf))
