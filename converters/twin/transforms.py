"""How the arrays of a checkpoint's layer become the tensors of a twin's layer, which is called its slot."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from converters.core.boxes import Shape
from converters.twin import cells, kernels, orders
from converters.twin.choices import COMMON, RARE, Choices, Option, Question
from converters.twin.conventions import TransposedForm
from converters.twin.kernels import Reading
from converters.twin.layers import (
    BIAS,
    CONVOLUTION,
    DENSE,
    KERNEL,
    MATRIX,
    MEAN,
    NORM,
    RAW,
    TABLE,
    TRANSPOSED,
    WEIGHT,
    Layer,
    Misfit,
    Values,
)
from converters.twin.orders import Grouping, Shuffle
from converters.twin.pieces import Axes, Filler, Parts, Piece, Treatment, View

# The cost of pairing layers of different kinds, such as an embedding with a plain parameter.
_UNLIKE_LAYERS = 1.0


@dataclass(frozen=True)
class Transforms:
    usual_transposed: TransposedForm

    def pieces(self, layer: Layer, slot: Layer, choices: Choices) -> list[Piece | Filler]:
        """Raises Misfit if the layer cannot fill the slot."""
        if layer.cell or slot.kind in cells.KINDS:
            return list(cells.pieces(layer, slot))
        if not layer.arrays.keys() <= slot.arrays.keys():
            raise Misfit
        has_kernel = layer.kind in (KERNEL, RAW) and len(layer.arrays[WEIGHT].shape) > 1
        if slot.kind in (DENSE, CONVOLUTION, TRANSPOSED, MATRIX) and has_kernel:
            choices.strain += _UNLIKE_LAYERS * (layer.kind == RAW)
            return self._with_kernel(layer, slot, choices)
        if slot.kind == NORM and layer.kind in (NORM, KERNEL) and not has_kernel:
            return list(_norm(layer, slot, choices))
        if len(layer.arrays) == len(slot.arrays) == 1 and slot.kind in (NORM, TABLE, RAW, MATRIX):
            return [_single_array(layer, slot, choices)]
        raise Misfit

    def _with_kernel(self, layer: Layer, slot: Layer, choices: Choices) -> list[Piece | Filler]:
        kernel, weight = layer.arrays[WEIGHT], slot.arrays[WEIGHT]
        lacks_bias = BIAS in slot.arrays and BIAS not in layer.arrays
        if lacks_bias and not slot.surroundings.is_builtin_attention:
            raise Misfit
        if slot.kind == MATRIX:
            return list(_matrix(self, layer, slot, choices))
        if (kernel.share or weight.share) and slot.kind != DENSE:
            raise Misfit
        reading = choices.pick(
            Question(f"the form of a {slot.kind} kernel", layer.role), list(self._readings(kernel, slot))
        )
        arrangement = _arrangement(layer, slot, reading, choices)
        pieces: list[Piece | Filler] = [_weight(layer, slot, reading, arrangement, choices)]
        if lacks_bias:
            pieces.append(Filler(slot.arrays[BIAS].name, 0))
        elif BIAS in slot.arrays:
            pieces.append(_bias(layer.arrays[BIAS], slot.arrays[BIAS], arrangement))
        return pieces

    def _readings(self, kernel: Values, slot: Layer) -> Iterator[Option[Reading]]:
        weight = slot.arrays[WEIGHT]
        if slot.kind == CONVOLUTION:
            return kernels.convolution_readings(kernel, weight.shape)
        if slot.kind == TRANSPOSED:
            return kernels.transposed_readings(kernel, weight.shape, self.usual_transposed)
        return kernels.dense_readings(kernel, weight.shape[1], _stored_outputs(kernel, weight))


def _stored_outputs(array: Values, tensor: Values) -> int:
    """How many outputs the checkpoint's layer has, if its share is to be as long as the twin's."""
    wanted = tensor.share.length if tensor.share else tensor.shape[0]
    if array.share is None:
        return wanted
    if array.share.length != wanted:
        raise Misfit
    return sum(array.share.lengths)


def _arrangement(layer: Layer, slot: Layer, reading: Reading, choices: Choices) -> Shuffle | Grouping:
    """What happens to the layer's outputs, in its kernel and in its bias alike."""
    sizes = tuple(reading.view.sizes[axis] for axis in reading.outputs)
    outputs = math.prod(sizes)
    if layer.arrays[WEIGHT].share or slot.arrays[WEIGHT].share:
        fused = layer if layer.arrays[WEIGHT].share else slot
        question = Question("the order within a fused layer", fused.role[:-1])
        return choices.pick(question, list(orders.groupings(layer, slot, sizes)))
    if slot.kind != DENSE:
        return Shuffle()
    if channels := slot.surroundings.output_channels:
        return choices.pick(
            Question("the order of a flattened image", outputs), orders.flatten_orders(outputs, channels)
        )
    options = [option for option in orders.output_orders(layer, slot, outputs) if _can_shuffle(option.value, sizes)]
    return choices.pick(Question("the order within attention's projections", layer.role[:-1]), options)


def _can_shuffle(shuffle: Shuffle, sizes: Shape) -> bool:
    view = View(sizes)
    try:
        shuffle.apply(view, view.axes)
    except Misfit:
        return False
    return True


def _weight(layer: Layer, slot: Layer, reading: Reading, arrangement: Shuffle | Grouping, choices: Choices) -> Piece:
    view, inputs = reading.view, reading.inputs
    if slot.kind == DENSE:
        features = view.size(inputs)
        is_patch_kernel = len(inputs) > 2 and view.sizes[inputs[-1]] < features
        channels = (view.sizes[inputs[-1]],) if is_patch_kernel else slot.surroundings.input_channels
        flattening = choices.pick(
            Question("the order of a flattened image", features), orders.flatten_orders(features, channels)
        )
        inputs = flattening.apply(view, inputs)
    outputs, parts = _arranged(view, reading.outputs, arrangement)
    channels_order = [inputs, outputs] if slot.kind == TRANSPOSED else [outputs, inputs]
    treatment = view.treatment([*channels_order, *reading.space], parts.axis if parts else None)
    if reading.is_flipped:
        treatment = replace(
            treatment, flip=tuple(axis for axes in reading.space for axis in axes if view.sizes[axis] > 1)
        )
    return _piece(layer.arrays[WEIGHT], slot.arrays[WEIGHT], treatment, parts)


def _bias(array: Values, tensor: Values, arrangement: Shuffle | Grouping) -> Piece:
    if len(tensor.shape) != 1 or math.prod(array.shape) != _stored_outputs(array, tensor):
        raise Misfit
    if tensor.share and not isinstance(arrangement, Grouping):
        # Attention with keys of another width has three weights, but still one bias.
        arrangement = Grouping(tensor.share, 1, "twin")
    view = View(array.shape, ["out"] if len(array.shape) == 1 else [f"out{dim}" for dim in range(len(array.shape))])
    outputs, parts = _arranged(view, view.axes, arrangement)
    return _piece(array, tensor, view.treatment([outputs], parts.axis if parts else None), parts)


def _arranged(view: View, outputs: Axes, arrangement: Shuffle | Grouping) -> tuple[Axes, Parts | None]:
    if isinstance(arrangement, Grouping):
        return arrangement.apply(view, outputs)
    return arrangement.apply(view, outputs), None


def _piece(array: Values, tensor: Values, treatment: Treatment, parts: Parts | None) -> Piece:
    if array.share:
        return Piece(array, tensor.name, treatment, cut=parts)
    return Piece(array, tensor.name, replace(treatment, join=parts))


def _matrix(transforms: Transforms, layer: Layer, slot: Layer, choices: Choices) -> Iterator[Piece]:
    """A module of the user's own, such as GPT-2's Conv1D. Only its shapes show which way round it holds its weight."""
    weight = slot.arrays[WEIGHT]
    turned = replace(weight, shape=weight.shape[::-1])
    options: list[Option[Layer]] = []
    for label, as_linear, cost in (("[in, out]", turned, 0.0), ("[out, in]", weight, COMMON)):
        linear = replace(slot, kind=DENSE, arrays={**slot.arrays, WEIGHT: as_linear})
        if _fits_as_dense(transforms, layer, linear):
            options.append(Option(label, linear, cost if options else 0.0))
    linear = choices.pick(Question("the form of the twin's own matrix", slot.role), options)
    for piece in transforms.pieces(layer, linear, choices):
        assert isinstance(piece, Piece)
        if piece.tensor == weight.name and linear.arrays[WEIGHT] is turned:
            written = replace(piece.treatment.written, dimensions=piece.treatment.written.dimensions[::-1])
            piece = replace(piece, treatment=replace(piece.treatment, written=written))
        yield piece


def _fits_as_dense(transforms: Transforms, layer: Layer, linear: Layer) -> bool:
    try:
        transforms.pieces(layer, linear, Choices())
    except Misfit:
        return False
    return True


def _norm(layer: Layer, slot: Layer, choices: Choices) -> Iterator[Piece | Filler]:
    absent = slot.arrays.keys() - layer.arrays.keys()
    # Slim's batch norm has no scale by default. Anywhere else, a parameter that the source lacks shows another model.
    if absent and (MEAN not in layer.arrays or not absent <= {WEIGHT, BIAS}):
        raise Misfit
    choices.strain += _UNLIKE_LAYERS * len(absent)
    for role in sorted(absent):
        yield Filler(slot.arrays[role].name, 1 if role == WEIGHT else 0)
    for role, array in layer.arrays.items():
        tensor = slot.arrays[role]
        if channels := slot.surroundings.input_channels:
            treatment = _flattened(array, tensor, channels, choices)
        else:
            treatment = choices.pick(Question("the order of a norm's axes", layer.role), _reshapings(array, tensor))
        if role == WEIGHT and MEAN not in layer.arrays:
            offsets = [Option("as stored", 0.0), Option("plus 1", 1.0, RARE), Option("minus 1", -1.0, RARE + 1)]
            if offset := choices.pick(Question("the scale of norms", None), offsets):
                treatment = replace(treatment, offsets=((None, offset),))
        yield Piece(array, tensor.name, treatment)


def _flattened(array: Values, tensor: Values, channels: tuple[int, ...], choices: Choices) -> Treatment:
    features = math.prod(tensor.shape)
    if math.prod(array.shape) != features:
        raise Misfit
    view = View(array.shape)
    flattening = choices.pick(
        Question("the order of a flattened image", features), orders.flatten_orders(features, channels)
    )
    return view.treatment([flattening.apply(view, view.axes)])


def _single_array(layer: Layer, slot: Layer, choices: Choices) -> Piece:
    (array,), (tensor,) = layer.arrays.values(), slot.arrays.values()
    if array.share or tensor.share:
        raise Misfit
    choices.strain += _UNLIKE_LAYERS * (layer.kind != slot.kind)
    options = _reshapings(array, tensor)
    if TABLE in (layer.kind, slot.kind):
        if layer.kind == KERNEL and array.leaf != "weight":
            choices.strain += RARE
        options = options[:1] if options and options[0].label == "as stored" else []
    return Piece(array, tensor.name, choices.pick(Question("the order of a parameter's axes", layer.role), options))


def _reshapings(array: Values, tensor: Values) -> list[Option[Treatment]]:
    """The usual ways in which an array's axes give a tensor's shape."""
    dims = [dim for dim, size in enumerate(array.shape) if size != 1]
    permutations = {"as stored": dims}
    if len(dims) > 1:
        permutations["the last axis first"] = [dims[-1], *dims[:-1]]
    if len(dims) > 2:
        permutations["as a convolution"] = [dims[-1], dims[-2], *dims[:-2]]
    wanted = [size for size in tensor.shape if size != 1]
    options = []
    for label, order in permutations.items():
        sizes = [array.shape[dim] for dim in order]
        is_regrouped = label == "as stored" and _is_regrouping(sizes, wanted)
        if sizes == wanted or is_regrouped:
            view = View(array.shape)
            written = view.spread([view.axes[dim] for dim in order], tensor.shape)
            cost = (COMMON if label != "as stored" else 0.0) + _UNLIKE_LAYERS * is_regrouped
            options.append(Option(label, view.treatment(written), cost))
    return options


def _is_regrouping(first: list[int], second: list[int]) -> bool:
    """Whether one shape comes from the other by merging neighbouring dimensions."""
    fine, coarse = sorted((first, second), key=len, reverse=True)
    fine_edges = {math.prod(fine[:count]) for count in range(len(fine) + 1)}
    coarse_edges = {math.prod(coarse[:count]) for count in range(len(coarse) + 1)}
    return len(fine) > len(coarse) and math.prod(fine) == math.prod(coarse) > 0 and coarse_edges <= fine_edges
