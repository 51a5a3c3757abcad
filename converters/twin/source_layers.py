"""Groups a checkpoint's weights into layers, going by the ends of their names."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from converters.core import dtypes
from converters.errors import MappingError
from converters.twin import cells, names
from converters.twin.conventions import CELL_TENSORS, Cell, conventions
from converters.twin.layers import BIAS, KERNEL, MEAN, NORM, RAW, TABLE, VAR, WEIGHT, Layer, Values
from converters.twin.names import Path
from converters.weights.selection import Weight

_KINDS = {"kernel": KERNEL, "table": TABLE, "scale": NORM}

# The levels of an array's name, as they are stored.
Keys = tuple[str, ...]


@dataclass(frozen=True)
class SourceLayers:
    layers: list[Layer]
    # The names of the arrays that only training reads.
    bookkeeping: list[str]


def source_layers(weights: Sequence[Weight], twin: Sequence[Layer]) -> SourceLayers:
    """Recurrent cells are only looked for if the twin has such a module."""
    arrays = {_keys(weight.name): Values(weight.name, "", weight.array.shape) for weight in weights}
    if len(arrays) < len(weights):
        raise MappingError("Some weights have the same name once their wrappers are gone. Leave one out with --ignore.")
    bookkeeping = [keys for keys in arrays if _ending(keys, conventions().bookkeeping)]
    bookkeeping += [keys for keys in _counts_and_flags(weights, twin) if keys not in bookkeeping]
    bookkeeping_names = [arrays.pop(keys).name for keys in bookkeeping]
    layers = list(_take_cells(arrays, twin))

    modules: dict[Keys, list[Values]] = defaultdict(list)
    for keys, values in arrays.items():
        leaf = _ending(keys, conventions().roles) or keys[-1]
        modules[keys[: -len(leaf.split("."))]].append(replace(values, leaf=leaf))
    for keys, members in modules.items():
        path = names.path_of(".".join(keys))
        numbered = _numbered_kernel(path, members, twin)
        layers += [numbered] if numbered else layers_of_module(path, members)
    return SourceLayers(_with_statistics_joined(layers), bookkeeping_names)


def _counts_and_flags(weights: Sequence[Weight], twin: Sequence[Layer]) -> Iterator[Keys]:
    """The count in Keras's Normalization and the flag in Equinox's batch norm, unless the twin has them too."""
    leaves = {values.leaf for layer in twin for values in layer.arrays.values()}
    for weight in weights:
        keys, dtype = _keys(weight.name), weight.array.dtype
        is_count = keys[-1] in conventions().counters and dtypes.is_integer(dtype)
        is_flag = keys[-1].isdecimal() and dtypes.name(dtype) == "bool"
        if (is_count or is_flag) and not weight.array.shape and keys[-1] not in leaves:
            yield keys


def _keys(name: str) -> Keys:
    """NNX calls a cell's `if` gate `if_`, and private attributes start with an underscore."""
    return tuple(key.strip("_") or key for key in re.split(r"[./]", name) if key != "~")


def _ending(keys: Keys, known: Mapping[str, str] | frozenset[str]) -> str | None:
    """The last two keys or the last one, if the conventions know them."""
    return next((ending for ending in (".".join(keys[-2:]), keys[-1]) if ending in known), None)


def _take_cells(arrays: dict[Keys, Values], twin: Sequence[Layer]) -> Iterator[Layer]:
    """Removes the arrays of recurrent cells, and gives them as layers."""
    for cell in conventions().cells:
        modules = [layer for layer in twin if layer.kind == cell.kind]
        first = tuple(cell.leaves("weight_hh")[0].split("."))
        for keys in [keys for keys in arrays if modules and keys[-len(first) :] == first]:
            owner = keys[: -len(first)]
            layer = _cell_at(owner, cell, arrays)
            if layer is None or not any(cells.fits_perhaps_stacked(layer, module) for module in modules):
                continue
            if cell.refusal:
                raise MappingError(f"{layer} is {cell.name}, which {cell.refusal}.")
            for leaf in layer.arrays:
                del arrays[(*owner, *leaf.split("."))]
            yield layer


def _cell_at(owner: Keys, cell: Cell, arrays: Mapping[Keys, Values]) -> Layer | None:
    """A cell's arrays go by their leaves instead of roles."""
    found = {}
    for leaf in cell.leaves(*CELL_TENSORS):
        if values := arrays.get((*owner, *leaf.split("."))):
            found[leaf] = replace(values, leaf=leaf)
    has_weights = all(leaf in found for leaf in cell.leaves("weight_ih", "weight_hh"))
    if not has_weights or cell.called not in ".".join(owner).lower():
        return None
    return Layer(names.path_of(".".join(owner)), cell.kind, found, cell)


def _numbered_kernel(path: Path, members: Sequence[Values], twin: Sequence[Layer]) -> Layer | None:
    """A kernel and its bias that are only numbered, as in a custom Keras layer, unless the twin keeps them apart."""
    if not path or {values.leaf for values in members} != {"0", "1"}:
        return None
    bias, kernel = sorted(members, key=lambda values: len(values.shape))
    if len(bias.shape) != 1 or len(kernel.shape) < 2 or bias.shape[0] not in kernel.shape:
        return None
    if any(slot.kind == RAW and slot.arrays[WEIGHT].shape == kernel.shape for slot in twin):
        return None
    return Layer(path, KERNEL, {BIAS: bias, WEIGHT: kernel})


def layers_of_module(path: Path, members: Sequence[Values]) -> Iterator[Layer]:
    """One layer of the arrays that have a role, and one for each of the others."""
    roles, sublayers = conventions().roles, conventions().sublayers
    main: dict[str, Values] = {}
    kind = NORM
    inner = sorted((values for values in members if values.leaf in sublayers), key=lambda values: values.leaf)
    for values in inner[:-1]:
        yield Layer((*path, sublayers[values.leaf]), KERNEL, {WEIGHT: values})
    own_path = (*path, sublayers[inner[-1].leaf]) if inner[1:] else path
    if inner:
        main[WEIGHT], kind = inner[-1], KERNEL

    # A kernel comes first, so that a scale beside it is not taken for the layer's weight.
    for values in sorted(members, key=lambda values: roles.get(values.leaf) != "kernel"):
        role = roles.get(values.leaf)
        if role in _KINDS and WEIGHT not in main:
            main[WEIGHT], kind = values, _KINDS[role]
        elif role in (BIAS, MEAN, VAR) and role not in main:
            main[role] = values
        elif values not in inner:
            yield _raw(path, values)
    if main.keys() == {BIAS}:
        yield _raw(path, main[BIAS])
    elif main:
        yield Layer(own_path or names.path_of(next(iter(main.values())).leaf), kind, dict(sorted(main.items())))


def _raw(module: Path, values: Values) -> Layer:
    return Layer(names.path_of(".".join((*module, values.leaf))), RAW, {WEIGHT: values})


def _with_statistics_joined(layers: list[Layer]) -> list[Layer]:
    """Statistics that lie in a tree of their own, such as Haiku's state, join the norm whose name ends like theirs."""
    result = list(layers)
    for statistics in [layer for layer in layers if layer.arrays.keys() == {MEAN, VAR}]:
        norms = [layer for layer in result if layer.kind == NORM and MEAN not in layer.arrays]
        owners = [norm for norm in norms if _differ_only_at_the_start(norm.path, statistics.path)]
        if len(owners) == 1:
            arrays = dict(sorted({**owners[0].arrays, **statistics.arrays}.items()))
            result[result.index(owners[0])] = replace(owners[0], arrays=arrays)
            result.remove(statistics)
    return result


def _differ_only_at_the_start(first: Path, second: Path) -> bool:
    return bool({first, first[1:]} & {second, second[1:]} - {()})
