"""How tensors come from arrays, in a mapping's own terms. A dry run shows this, since moves are hard to read."""

from collections.abc import Sequence
from dataclasses import dataclass

from converters.core.boxes import Shape
from converters.core.tensors import Tensor
from converters.mapping.language.spec import Adjustment, Constant, Reorder
from converters.mapping.resolve.geometry import Form
from converters.mapping.resolve.layers import Bound


@dataclass(frozen=True)
class Method:
    """What is done to an array. Its arithmetic is in the moves."""

    # The file and line of the rule.
    rule: str
    stored_shape: Shape
    # As the rule gives them; None for a plain copy.
    axes: str | None
    part: str | None
    is_transposed: bool
    # How the number of a layer follows from the array, if the rule is in a stack.
    layers: str | None
    # The axes whose even positions are put first, as RoPE needs.
    deinterleaved: tuple[str, ...]
    flipped: tuple[str, ...] = ()
    # Such as "gate: z r n -> r z n".
    reordered: str | None = None
    # The axis along which several arrays lie end to end.
    joined: str | None = None
    is_constant: bool = False

    @classmethod
    def of(cls, array: Bound, form: Form, adjustments: Sequence[Adjustment]) -> "Method":
        rule = array.match.rule
        return cls(
            rule=rule.where,
            stored_shape=array.match.weight.array.shape,
            axes=str(rule.axes) if rule.axes else None,
            part=form.part or None,
            is_transposed=form.is_transposed,
            layers=_layer_formula(array),
            deinterleaved=tuple(adjustment.deinterleave for adjustment in adjustments if adjustment.deinterleave),
            flipped=rule.flip,
            reordered=_new_order(rule.reorder) if rule.reorder else None,
            joined=rule.join.axis if rule.join else None,
        )

    @classmethod
    def of_constant(cls, constant: Constant) -> "Method":
        return cls(constant.where, constant.shape, None, None, False, None, (), is_constant=True)


@dataclass(frozen=True)
class Derivation:
    """The whole, unsplit tensors that are made by one method."""

    method: Method
    tensors: tuple[Tensor, ...]


def _new_order(reorder: Reorder) -> str:
    return f"{reorder.axis}: {' '.join(reorder.stored)} -> {' '.join(reorder.written)}"


def _layer_formula(array: Bound) -> str | None:
    place = array.match.place
    if place is None:
        return None
    formula = "the number in the name" if place.dim is None else f"the position on axis {place.dim}"
    cycle = array.layers.starts.step
    if place.holds_last_slot:
        formula = f"{cycle} x {formula} + {cycle - 1}"
    elif place.slot_dim is not None:
        formula = f"{cycle} x {formula} + the position on axis {place.slot_dim}"
    elif place.cycle:
        formula = f"{cycle} x {formula} + the slot in the name"
    if place.is_last:
        formula += ", counted on from the other layers"
    return f"{place.index} = {formula}"
