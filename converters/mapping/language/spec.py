"""A mapping as checked, typed data. docs/mappings.md describes the YAML that each field comes from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from converters.core.boxes import Shape
from converters.core.dtypes import DType
from converters.core.moves import Operation
from converters.mapping.language.axes import Axes
from converters.mapping.language.config_rules import ConfigRules, Fixed
from converters.mapping.language.expressions import Expression
from converters.mapping.language.layouts import IN_MEMORY, LayoutRules, Tie
from converters.mapping.language.names import Pattern, Template
from converters.mapping.language.stacks import LayerKind, Place, Stack
from converters.support.globs import Globs

# Fields with a fixed meaning: a position in a cycle of layers, and the name of one of a rule's parts.
SLOT, PART = "slot", "part"


@dataclass(frozen=True)
class Size:
    """An axis that has one size throughout the model. With neither field, only shapes give the size."""

    config_key: str | None = None
    constant: int | None = None


@dataclass(frozen=True, eq=False)
class Adjustment:
    """Arithmetic on a tensor's elements, or a new order for one of its axes."""

    where: str
    tensors: Globs
    # If given, the tensors of the family that the adjustment belongs to. It reaches no others.
    only: tuple[Template, ...] | None
    steps: tuple[tuple[Operation, Expression], ...]
    deinterleave: str | None
    # If given, only this position of the rule's reordered axis is adjusted, such as one gate.
    part: str | None
    # The config keys that must all be true.
    when: tuple[str, ...]

    def is_meant_for(self, tensor: str) -> bool:
        return self.only is None or any(template.describes(tensor) for template in self.only)


@dataclass(frozen=True, eq=False)
class RuleSource:
    """What a rule's `from` becomes in one place of its stack, or outside any stack."""

    place: Place | None
    pattern: Pattern


@dataclass(frozen=True)
class Reorder:
    """A new order for the named positions of one axis, such as the gates of an LSTM."""

    axis: str
    stored: tuple[str, ...]
    written: tuple[str, ...]


@dataclass(frozen=True)
class JoinedPart:
    """Says that a rule's array is one of several that lie end to end along an axis of the tensor."""

    axis: str
    # The length of each part by its name, and the name of this rule's.
    lengths: Mapping[str, Expression]
    part: str
    # The parts that come from no array, each with its value.
    fills: Mapping[str, float]


@dataclass(frozen=True, eq=False)
class Rule:
    """Says which tensors the arrays of one name give."""

    where: str
    sources: tuple[RuleSource, ...]
    target: Template
    axes: Axes | None
    # The axis that is cut into parts, and the length of each part by its name.
    parts_axis: str | None
    parts: Mapping[str, Expression]
    # The tensors that several of those parts make up, end to end: from a name for {part} to the parts.
    joined_parts: Mapping[str, tuple[str, ...]]
    join: JoinedPart | None
    reorder: Reorder | None
    # The axes that are written backwards.
    flip: tuple[str, ...]
    # The sizes that hold for this rule alone.
    sizes: Mapping[str, int]
    tp: str | None
    # It is for the layers of this kind alone.
    kind: LayerKind | None
    # Its optional group.
    group: str | None
    # Another array that must exist for the rule to apply.
    sibling: Template | None
    assumption: str | None
    # The axis that counts the devices on which the array was fused.
    shards: str | None
    implies: Mapping[str, Expression]
    # None if the rule says nothing of the kind, which is not the same as `adjust: []`.
    adjustments: tuple[Adjustment, ...] | None
    # The tensors that it can give, as names in which only numbered indices are left open.
    targets: tuple[str, ...]

    @property
    def stored_axes(self) -> list[str]:
        return self.axes.source.names if self.axes else []

    @property
    def written_axes(self) -> list[str]:
        return self.axes.target.names if self.axes else []

    @property
    def axes_around_tp(self) -> tuple[str, ...]:
        """The axes that come before `tp` in its dimension of the tensor. Ranks divide `shards` along with it."""
        if self.axes is None or self.tp is None:
            return ()
        dimension = self.axes.target.dimensions[self.axes.target.dim_of(self.tp)]
        return tuple(axis for axis in dimension[: dimension.index(self.tp)] if axis != self.shards)

    @property
    def usual_source(self) -> str:
        """The array's name in its first place, or in the first one for its own kind of layer. For messages."""
        of_own_kind = [source for source in self.sources if source.place and source.place.kind is self.kind]
        return (of_own_kind or self.sources)[0].pattern.plainest.text


def parts_by_tensor(parts: Iterable[str], joined: Mapping[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    """From each name for {part} to the parts that make up that tensor. A part that is not joined stands alone."""
    taken = {part for members in joined.values() for part in members}
    return {**joined, **{part: (part,) for part in parts if part not in taken}}


@dataclass(frozen=True)
class Constant:
    """Tensors whose values stand in the mapping: one value throughout, or all the elements."""

    where: str
    targets: tuple[Template, ...]
    # If given, there is a constant for each tensor with such a name.
    beside: Pattern | None
    shape: Shape
    dtype: DType
    value: float | None
    # The elements in C order, compressed with zlib.
    packed: bytes | None
    # For a table of 2-D sine and cosine positions, its shape in terms of the model's sizes and config.
    sincos2d: tuple[Expression, ...] | None = None
    # It is written only if the checkpoint lacks this optional group.
    instead_of: str | None = None
    assumption: str | None = None


@dataclass(frozen=True)
class OptionalGroup:
    """What follows from a group of rules having arrays or not."""

    present: Mapping[str, Fixed] = field(default_factory=dict)
    absent: Mapping[str, Fixed] = field(default_factory=dict)
    # This group is required unless that one is present.
    instead_of: str | None = None
    # The groups whose arrays are left out if this one is present.
    drops: tuple[str, ...] = ()


@dataclass(frozen=True)
class Refusal:
    """Arrays that a model has no place for, and what they are."""

    explanation: str
    arrays: Globs


@dataclass(frozen=True)
class Beside:
    """Files to take from the checkpoint's own folder."""

    config: str | None = None
    # From the name there to the name in the export.
    files: Mapping[str, str] = field(default_factory=dict)
    notice: str | None = None


@dataclass(frozen=True)
class Reverse:
    """How hf2orbax wraps the names of the arrays, and the folder inside DST that gets them."""

    prefix: str
    suffix: str
    folder: str


@dataclass(frozen=True, eq=False)
class Component:
    """Another mapping, which gives one part of the model."""

    name: str
    spec: "Spec"
    # With dots between its levels.
    array_prefix: str
    tensor_prefix: str
    # The key under which its config lies. None if its config is that of the whole model.
    config_key: str | None
    # The arrays without which it is passed over.
    needs: Globs
    # From a size of the whole model to the axis of the component that must have it too.
    sizes: Mapping[str, str]


@dataclass(frozen=True)
class Provenance:
    """Where a mapping came from."""

    name: str
    is_installed: bool
    # A hash of those of its files that are not bundled, which an upgrade therefore leaves as it is.
    own_digest: str
    # What the files say in vain, such as a misspelt section.
    notices: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Spec:
    """One mapping, merged with all that it extends."""

    name: str
    is_installed: bool
    description: str
    # The first rule that fits takes an array, and no rule is required.
    is_generic: bool
    # Wrappers and training state get no special treatment.
    as_stored: bool
    floats_only: bool
    is_detectable: bool
    prefixes: tuple[str, ...]
    # Also has the stacks' indices and the axes of `words`.
    sizes: Mapping[str, Size]
    words: Mapping[str, tuple[str, ...]]
    # For an index, the text that each of its numbers becomes in a tensor's name.
    numbering: Mapping[str, Mapping[int, str]]
    trim: frozenset[str]
    stacks: Mapping[str, Stack]
    rules: tuple[Rule, ...]
    adjustments: tuple[Adjustment, ...]
    constants: tuple[Constant, ...]
    ties: tuple[Tie, ...]
    groups: Mapping[str, OptionalGroup]
    ignore: Globs
    # Of the arrays that have no rule, these stop an export, and those are left out with a notice.
    refusals: tuple[Refusal, ...]
    omissions: tuple[Refusal, ...]
    components: tuple[Component, ...]
    config: ConfigRules
    beside: Beside
    layouts: Mapping[str, LayoutRules]
    reverse: Reverse | None
    notices: tuple[str, ...]
    # The merged document, to print or record. It is a mapping of its own, and means the same.
    resolved: Mapping[str, Any]
    digest: str
    own_digest: str

    @property
    def layout_in_memory(self) -> LayoutRules:
        """How transformers renames and fuses the tensors as it loads them."""
        return self.layouts.get(IN_MEMORY, LayoutRules())

    def config_key(self, axis: str) -> str | None:
        return self.sizes[axis].config_key if axis in self.sizes else None

    def label(self, axis: str) -> str:
        """The name by which users know an axis."""
        return self.config_key(axis) or axis
