"""How the arrays of a recurrent cell become the four tensors of one layer of nn.LSTM, nn.GRU or nn.RNN."""

from collections.abc import Iterator
from dataclasses import replace

from converters.core.boxes import Shape
from converters.mapping.language.axes import parse
from converters.twin.conventions import CELL_TENSORS, Cell
from converters.twin.layers import Layer, Misfit, Values
from converters.twin.pieces import Filler, Parts, Piece, Treatment

KINDS = ("lstm", "gru", "rnn")
_SIDES = ("ih", "hh")


def fits_perhaps_stacked(layer: Layer, slot: Layer) -> bool:
    """Whether a cell fits one of the twin's, as it is or as a stack of several on its first axis."""
    for leading in (0, 1):
        arrays = {leaf: replace(values, shape=values.shape[leading:]) for leaf, values in layer.arrays.items()}
        try:
            list(pieces(replace(layer, arrays=arrays), slot))
        except Misfit:
            continue
        return True
    return False


def pieces(layer: Layer, slot: Layer) -> Iterator[Piece | Filler]:
    cell = layer.cell
    if cell is None or cell.kind != slot.kind:
        raise Misfit
    has_biases = any(leaf in layer.arrays for leaf in cell.leaves("bias_ih", "bias_hh"))
    if has_biases and "bias_ih" not in slot.arrays:
        raise Misfit
    for role in CELL_TENSORS:
        if role not in slot.arrays:
            continue
        given = cell.arrays.get(role)
        if isinstance(given, tuple):
            yield from _gate_by_gate(layer, cell, given, slot.arrays[role])
        elif given is not None and given in layer.arrays:
            yield _all_gates(layer.arrays[given], cell, role, slot)
        else:
            # PyTorch adds two biases where most libraries have one.
            yield Filler(slot.arrays[role].name, 0)


def _gate_by_gate(layer: Layer, cell: Cell, leaves: tuple[str | None, ...], tensor: Values) -> Iterator[Piece | Filler]:
    hidden = tensor.shape[0] // len(leaves)
    is_weight = len(tensor.shape) == 2
    for position, leaf in enumerate(leaves):
        array = layer.arrays.get(leaf or "")
        if array is None:
            yield Filler(tensor.name, 0)
            continue
        _require_shape(array, (tensor.shape[1], hidden) if is_weight else (hidden,))
        join = Parts("out", cell.torch_gates, (hidden,) * len(leaves), position)
        yield Piece(array, tensor.name, Treatment(*parse("in out -> out in" if is_weight else "out -> out"), join=join))


def _all_gates(array: Values, cell: Cell, role: str, slot: Layer) -> Piece:
    what, side = role.split("_")
    tensor = slot.arrays[role]
    is_shared = cell.arrays.get(f"{what}_ih") == cell.arrays.get(f"{what}_hh")
    offsets = tuple(cell.unstored_bias.items()) if what == "bias" else ()
    names_gates = cell.stored_gates != cell.torch_gates or bool(offsets)
    out = "gate out" if names_gates else "out"
    cut = None
    if what == "weight":
        widths = tuple(slot.arrays[f"weight_{each}"].shape[1] for each in _SIDES)
        shape = (sum(widths) if is_shared else tensor.shape[1], tensor.shape[0])
        _require_shape(array, shape[::-1] if cell.outputs_first else shape)
        axes = f"({out}) in -> ({out}) in" if cell.outputs_first else f"in ({out}) -> ({out}) in"
        cut = Parts("in", _SIDES, widths, _SIDES.index(side)) if is_shared else None
    elif is_shared:
        _require_shape(array, (len(_SIDES), *tensor.shape))
        axes = f"row ({out}) -> (row {out})"
        cut = Parts("row", _SIDES, (1, 1), _SIDES.index(side))
    else:
        _require_shape(array, tensor.shape)
        axes = f"({out}) -> ({out})"
    reorder = ("gate", f"{' '.join(cell.stored_gates)} -> {' '.join(cell.torch_gates)}") if names_gates else None
    return Piece(array, tensor.name, Treatment(*parse(axes), reorder=reorder, offsets=offsets), cut)


def _require_shape(array: Values, shape: Shape) -> None:
    if array.shape != shape:
        raise Misfit
