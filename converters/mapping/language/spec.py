"""A mapping as checked, typed data. docs/mappings.md describes the YAML that each field comes from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from converters.core.boxes import Shape
from converters.core.dtypes import DType
from converters.core.moves import Operation
from converters.mapping.language.axes import Axes
from converters.mapping.language.config_rules import ConfigRules, Fixed
from converters.mapping.language.expressions import Expression
from converters.mapping.language.names import Pattern, Template
from converters.support.globs import Globs

# Fields with a fixed meaning: a position in a cycle of layers, and the name of one of a rule's parts.
SLOT, PART = "slot", "part"


@dataclass(frozen=True)
class Size:
    """An axis that has one size throughout the model. With neither field, only shapes give the size."""

    config_key: str | None = None
    constant: int | None = None


@dataclass(frozen=True, eq=False)
class Place:
    """One way in which a checkpoint may keep a stack of layers."""

    # The name of the stack's index, such as `layer`.
    index: str
    prefix: str
    # The dimension that holds the layers, if they are not in the name.
    dim: int | None
    cycle: int | Literal["auto"] | None
    # Its layers are numbered after those of the other places.
    is_last: bool
    # hf2orbax writes this form.
    is_reversed_into: bool


@dataclass(frozen=True)
class Stack:
    """Repeated layers: the prefix of their tensors' names, and where a checkpoint may keep them."""

    prefix: str
    places: tuple[Place, ...]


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
    join: JoinedPart | None
    reorder: Reorder | None
    # The axes that are written backwards.
    flip: tuple[str, ...]
    # The sizes that hold for this rule alone.
    sizes: Mapping[str, int]
    tp: str | None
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
    def usual_source(self) -> str:
        """The array's name in its first place, for messages."""
        return self.sources[0].pattern.plainest.text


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


@dataclass(frozen=True)
class Tie:
    """A tensor that is the same as another, such as a head that shares the embedding."""

    where: str
    copy: str
    original: str
    when: tuple[str, ...]
    # Both names are written, for loaders that do not tie tensors themselves.
    is_written: bool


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
    """Arrays that stop an export, and what they are."""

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
class JoinRule:
    """A tensor that a consumer wants made from others, end to end and perhaps stacked along an index."""

    where: str
    target: Template
    parts: tuple[Template, ...]
    keeps_parts: bool
    when: tuple[str, ...]


@dataclass(frozen=True)
class ScalarRule:
    """A constant that a consumer wants as a tensor."""

    where: str
    target: Template
    value: float


@dataclass(frozen=True)
class LayoutRules:
    """What one consumer of split exports expects of this family."""

    joins: tuple[JoinRule, ...] = ()
    scalars: tuple[ScalarRule, ...] = ()
    # Axes that ranks may share if they are too short to divide, and axes that are padded to a multiple.
    repeat: tuple[str, ...] = ()
    pad: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Reverse:
    """How hf2orbax wraps the names of the arrays, and the folder inside DST that gets them."""

    prefix: str
    suffix: str
    folder: str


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
    rules: tuple[Rule, ...]
    adjustments: tuple[Adjustment, ...]
    constants: tuple[Constant, ...]
    ties: tuple[Tie, ...]
    groups: Mapping[str, OptionalGroup]
    ignore: Globs
    refusals: tuple[Refusal, ...]
    config: ConfigRules
    beside: Beside
    layouts: Mapping[str, LayoutRules]
    reverse: Reverse | None
    notices: tuple[str, ...]
    # The merged document, to print or record. It is a mapping of its own, and means the same.
    resolved: Mapping[str, Any]
    digest: str
    own_digest: str

    def config_key(self, axis: str) -> str | None:
        return self.sizes[axis].config_key if axis in self.sizes else None

    def label(self, axis: str) -> str:
        """The name by which users know an axis."""
        return self.config_key(axis) or axis
