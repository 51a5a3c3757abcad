"""Finds the modules whose arrays hold several layers each, as `scan` and `vmap` leave them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from converters.twin.layers import Layer, Row
from converters.twin.names import Path

# Scanning puts the layers on axis 0, or on axis 1 as in MaxText.
_DIMS = (0, 1)
_MOST_ROWS = 1000


def unstackings(layers: Sequence[Layer], suspects: Sequence[Layer]) -> Iterator[list[Layer]]:
    """The layers after each way to unstack one module around the suspects. Outer modules come first."""
    modules = {layer.path[:depth] for layer in suspects for depth in range(len(layer.path) + 1)}
    for module in sorted(modules, key=lambda path: (len(path), path)):
        inside = [layer for layer in layers if layer.path[: len(module)] == module]
        outside = [layer for layer in layers if layer.path[: len(module)] != module]
        for dim in _DIMS:
            if rows := _common_rows(inside, dim):
                yield outside + [_row_of(layer, module, Row(dim, row)) for row in range(rows) for layer in inside]


def _common_rows(layers: Sequence[Layer], dim: int) -> int | None:
    shapes = [values.shape for layer in layers for values in layer.arrays.values()]
    sizes = {shape[dim] if dim < len(shape) else None for shape in shapes}
    rows = sizes.pop() if len(sizes) == 1 else None
    return rows if rows and rows <= _MOST_ROWS else None


def _row_of(layer: Layer, module: Path, row: Row) -> Layer:
    level = f"{module[-1] if module else 'layer'}_{row.position}"
    path = (*module[:-1], level, *layer.path[len(module) :])
    arrays = {
        role: replace(values, shape=values.shape[: row.dim] + values.shape[row.dim + 1 :], rows=(*values.rows, row))
        for role, values in layer.arrays.items()
    }
    return replace(layer, path=path, arrays=arrays)
