"""Reads a stored kernel as the weight of one of PyTorch's dense or convolution layers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from converters.core.boxes import Shape
from converters.twin.choices import COMMON, RARE, Option
from converters.twin.conventions import TransposedForm, conventions
from converters.twin.layers import Values
from converters.twin.pieces import Axes, View

_SPATIAL = ("depth", "height", "width")
# The cost of a kernel that belongs to another kind of layer, such as a 1 x 1 convolution for a dense one.
_FOREIGN_KERNEL = 2.0


@dataclass(frozen=True)
class Reading:
    """Which of a kernel's axes are the layer's outputs, its inputs and its extent in space."""

    view: View
    outputs: Axes
    inputs: Axes
    space: Sequence[Axes] = ()
    is_flipped: bool = False


def _order_costs(kernel: Values, both_fit: bool) -> tuple[float | None, float | None]:
    """The costs of taking the inputs first and of taking the outputs first. None rules an order out."""
    if kernel.leaf in conventions().inputs_first:
        return 0.0, RARE if both_fit else None
    if kernel.leaf in conventions().outputs_first:
        return COMMON if both_fit else _FOREIGN_KERNEL, 0.0
    return 0.0, COMMON if both_fit else 0.0


def _boundary(shape: Shape, first: int, second: int) -> int | None:
    """How many dimensions make up the first size, if the others make up the second."""
    for count in range(1, len(shape)):
        if math.prod(shape[:count]) == first and math.prod(shape[count:]) == second:
            return count
    return None


def _numbered(name: str, count: int) -> Axes:
    return [name] if count == 1 else [f"{name}{number}" for number in range(count)]


def dense_readings(kernel: Values, inputs: int, outputs: int) -> Iterator[Option[Reading]]:
    shape, rank = kernel.shape, len(kernel.shape)
    input_dims, output_dims = _boundary(shape, inputs, outputs), _boundary(shape, outputs, inputs)
    usual_cost, other_cost = _order_costs(kernel, both_fit=bool(input_dims and output_dims and rank == 2))
    if input_dims and usual_cost is not None:
        ins, outs = _numbered("in", input_dims), _numbered("out", rank - input_dims)
        is_convolution = input_dims > 2
        yield Option(
            "[in, out]", Reading(View(shape, ins + outs), outs, ins), usual_cost + _FOREIGN_KERNEL * is_convolution
        )
    if output_dims and other_cost is not None:
        outs, ins = _numbered("out", output_dims), _numbered("in", rank - output_dims)
        yield Option("[out, in]", Reading(View(shape, outs + ins), outs, ins), other_cost)
    if rank == 3 and not input_dims and (shape[1], shape[0] * shape[2]) == (inputs, outputs):
        reading = Reading(View(shape, ["heads", "in", "size"]), ["heads", "size"], ["in"])
        yield Option("[heads, in, size]", reading, _FOREIGN_KERNEL)


def convolution_readings(kernel: Values, weight: Shape) -> Iterator[Option[Reading]]:
    outputs, inputs, *extent = weight
    shape, space = kernel.shape, list(_SPATIAL[-len(extent) :])
    dimensions = [[axis] for axis in space]
    is_channels_last = shape == (*extent, inputs, outputs)
    usual_cost, other_cost = _order_costs(kernel, both_fit=is_channels_last and shape == weight)
    if is_channels_last and usual_cost is not None:
        yield Option(
            "[..., in, out]", Reading(View(shape, [*space, "in", "out"]), ["out"], ["in"], dimensions), usual_cost
        )
    elif inputs == 1 and shape[:-2] == tuple(extent) and math.prod(shape[-2:]) == outputs:
        yield Option("depthwise", Reading(View(shape, [*space, "in", "copies"]), ["in", "copies"], [], dimensions))
    elif len(shape) != len(weight) and shape[-1:] == (outputs,) and _is_patch(shape[:-1], extent, inputs):
        view = View(shape, [*_numbered("in", len(shape) - 1), "out"])
        *patch, channels = view.spread(view.axes[:-1], (*extent, inputs))
        yield Option("a dense layer on patches", Reading(view, ["out"], channels, patch), _FOREIGN_KERNEL)
    if shape == weight and other_cost is not None:
        yield Option(
            "[out, in, ...]", Reading(View(shape, ["out", "in", *space]), ["out"], ["in"], dimensions), other_cost
        )


def _is_patch(stored: Shape, extent: Sequence[int], channels: int) -> bool:
    """Whether a kernel's inputs are a convolution's patch, flattened or with other dimensions of size 1."""
    patch = [*extent, channels]
    if len(stored) == 1:
        return stored[0] == math.prod(patch)
    return bool(stored) and [size for size in stored if size > 1] == [size for size in patch if size > 1]


def transposed_readings(kernel: Values, weight: Shape, usual: TransposedForm) -> Iterator[Option[Reading]]:
    """Libraries differ in the order of the channels, and in whether they flip the kernel."""
    inputs, outputs, *extent = weight
    space = list(_SPATIAL[-len(extent) :])
    orders = {
        "[..., in, out]": ((*extent, inputs, outputs), [*space, "in", "out"]),
        "[..., out, in]": ((*extent, outputs, inputs), [*space, "out", "in"]),
    }
    if kernel.leaf not in conventions().inputs_first:
        orders = {"[out, in, ...]": ((outputs, inputs, *extent), ["out", "in", *space])} | orders
        orders["[in, out, ...]"] = (weight, ["in", "out", *space])
    for label, (shape, axes) in orders.items():
        if shape != kernel.shape:
            continue
        inputs_first = axes.index("in") < axes.index("out")
        cost = 0.0 if inputs_first == usual.inputs_first else COMMON / 4
        # The libraries that put the inputs first also flip, as does Equinox.
        usually_flips = inputs_first or axes[0] == "out"
        for is_flipped in (usually_flips, not usually_flips) if math.prod(extent) > 1 else (False,):
            reading = Reading(View(shape, axes), ["out"], ["in"], [[axis] for axis in space])
            extra = 0.0 if is_flipped == usually_flips else COMMON / 2
            yield Option(f"{label}{', flipped' * is_flipped}", replace(reading, is_flipped=is_flipped), cost + extra)
