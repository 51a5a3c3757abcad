"""Works out the tree of layers in a .keras or .weights.h5 file: each one's class, name and variables.

A layer is a group with a subgroup `vars`. Its key is the attribute that holds it or, in a list, its class and a
counter. Newer files also record the layer's name, as an attribute of `vars`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from converters.core import dtypes
from converters.sources.base import Array
from converters.sources.keras.hdf5 import Group
from converters.sources.keras_models.classes import (
    Attribute,
    LayerClass,
    Variable,
    conventions,
    snake_case,
    without_counter,
)
from converters.sources.keras_models.config import SavedObject
from converters.support.text import natural_order

VARIABLES = "vars"
_CELL = "cell"


@dataclass
class Layer:
    # Its keys in the model, from the layer that holds it.
    keys: tuple[str, ...]
    layer_class: LayerClass | None
    config: SavedObject | None
    # Its own variables, in the order in which they were saved.
    arrays: list[Array]
    # What each of them is, if that is known.
    variables: tuple[Variable, ...] | None
    # Its place among its siblings in Keras's list of variables, if that is known.
    position: int | None = None
    children: list["Layer"] = field(default_factory=list)
    # The groups below it that hold an optimizer or metrics.
    state: list[Group] = field(default_factory=list)


class _Slot(NamedTuple):
    """Where a layer lies in the layer that holds it."""

    group: Group
    # The keys of the lists and dicts around it. None of them if an attribute holds it directly.
    containers: tuple[str, ...]
    # The config that its key leads to, in a file that records no names.
    config_by_key: SavedObject | None = None

    @property
    def key(self) -> str:
        return self.group.path[-1]

    @property
    def name(self) -> str | None:
        return saved_name(self.group)

    @property
    def attribute(self) -> Attribute | None:
        """Set if this is how Keras's own layers hold theirs."""
        attribute = None if self.containers else conventions().attributes.get(self.key.removeprefix("_"))
        if attribute and attribute.layer_name and self.name not in (None, attribute.layer_name):
            return None
        return attribute


def saved_name(layer: Group) -> str | None:
    return layer.groups[VARIABLES].attributes.get("name") if VARIABLES in layer.groups else None


def own_arrays(layer: Group) -> list[Array]:
    datasets = layer.groups[VARIABLES].datasets if VARIABLES in layer.groups else {}
    return [datasets[key] for key in sorted(datasets, key=natural_order)]


def read_model(root: Group, config: SavedObject | None) -> Layer:
    return _layer(root, (), _class_of(config), config, inherited={})


def _layer(
    group: Group,
    keys: tuple[str, ...],
    layer_class: LayerClass | None,
    config: SavedObject | None,
    inherited: Mapping[str, object],
) -> Layer:
    arrays = own_arrays(group)
    variables = None
    if layer_class and arrays and [array.path[-1] for array in arrays] == list(map(str, range(len(arrays)))):
        variables = layer_class.variables_of(arrays, config.settings if config else inherited)
    layer = Layer(keys, layer_class, config, arrays, variables)

    slots = []
    for slot in _slots(group, (), config):
        if _is_state(slot):
            layer.state.append(slot.group)
        else:
            slots.append(slot)
    positions = {name: position for position, name in enumerate(config.inner)} if config else {}
    layer.children = [_child(slot, layer, positions) for slot in slots]

    # Only Keras's own kinds of model insist that their layers' names differ.
    uses = Counter(child.keys for child in layer.children)
    for child, slot in zip(layer.children, slots, strict=True):
        if uses[child.keys] > 1:
            child.keys = (*slot.containers, slot.key)
    return layer


def _slots(group: Group, containers: tuple[str, ...], config: SavedObject | None) -> Iterator[_Slot]:
    """The layers directly below a layer, through any lists and dicts."""
    is_layer_list = len(containers) == 1 and containers[0] in conventions().layer_lists
    by_key = _configs_by_key(group, config.listed("layers")) if config and is_layer_list else {}
    for key in sorted(group.groups, key=natural_order):
        child = group.groups[key]
        if key == VARIABLES and not containers:
            continue
        if VARIABLES in child.groups:
            yield _Slot(child, containers, by_key.get(key))
        elif containers and not key.startswith("container"):
            # Some releases write no `vars` for a layer that has no variables of its own.
            yield _Slot(child, containers, by_key.get(key))
        else:
            yield from _slots(child, (*containers, key), config)


def _configs_by_key(layer_list: Group, configs: list[SavedObject]) -> dict[str, SavedObject]:
    """Repeats how Keras makes the keys of a list. A shared layer has no group, so its class's keys are in doubt."""
    by_class = defaultdict(list)
    for config in configs:
        by_class[snake_case(config.class_name)].append(config)
    groups_of_class = Counter(map(without_counter, layer_list.groups))
    return {
        f"{stem}_{number}" if number else stem: config
        for stem, of_class in by_class.items()
        if groups_of_class[stem] == len(of_class)
        for number, config in enumerate(of_class)
    }


def _is_state(slot: _Slot) -> bool:
    outermost_key = (*slot.containers, slot.key)[0]
    if outermost_key in conventions().state_keys:
        return True
    arrays = own_arrays(slot.group)
    counts_steps = bool(arrays) and arrays[0].shape == () and dtypes.is_integer(arrays[0].dtype)
    names = {without_counter(name.lower()) for name in (slot.key, slot.name or "")}
    return counts_steps and ("opt" in outermost_key or not names.isdisjoint(conventions().optimizers))


def _child(slot: _Slot, parent: Layer, positions: Mapping[str, int]) -> Layer:
    config = _config_of(slot, parent)
    cell_class = parent.layer_class.cell if parent.layer_class and slot.key == _CELL else None
    layer_class = _class_of(config) if config else _class_without_config(slot, cell_class)
    # A recurrent layer's config has the settings of its cell.
    inherited = parent.config.settings if parent.config and cell_class else {}
    lists = tuple(key for key in slot.containers if key not in conventions().layer_lists)
    keys = (*lists, _name_of(slot, config, layer_class))
    child = _layer(slot.group, keys, layer_class, config, inherited)
    if parent.layer_class and slot.attribute:
        child.position = slot.attribute.position
    elif parent.layer_class and config:
        child.position = positions.get(config.name)
    return child


def _config_of(slot: _Slot, parent: Layer) -> SavedObject | None:
    if parent.config is None:
        return None
    if slot.name is not None:
        return parent.config.inner.get(slot.name)
    if slot.attribute:
        return next(filter(None, map(parent.config.under, slot.attribute.settings)), None)
    return slot.config_by_key


def _class_of(config: SavedObject | None) -> LayerClass | None:
    return None if config is None or config.is_custom else conventions().class_called(config.class_name)


def _class_without_config(slot: _Slot, cell_class: str | None) -> LayerClass | None:
    if slot.containers:
        return conventions().class_behind(slot.key)
    if class_name := cell_class or (slot.attribute and slot.attribute.class_name):
        return conventions().class_called(class_name)
    return conventions().class_behind(slot.name or "")


def _name_of(slot: _Slot, config: SavedObject | None, layer_class: LayerClass | None) -> str:
    if slot.containers:
        return slot.name or (config.name if config else slot.key)
    if slot.attribute is None:
        # Where Keras made the name up, the attribute that the user chose says more.
        return slot.key if not slot.name or conventions().class_behind(slot.name) else slot.name
    if slot.name is None and layer_class and slot.key == _CELL:
        return snake_case(layer_class.name)
    return slot.name or slot.attribute.layer_name or slot.key
