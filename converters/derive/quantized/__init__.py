"""Puts a float weight in the place of each quantized weight's codes, scale and zero point."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from converters.core import dtypes
from converters.core.boxes import Shape
from converters.derive.quantized.arrays import ADVICE, Quantized, Tiled
from converters.derive.quantized.padding import has_padded_tiles
from converters.derive.quantized.schemes import Refusal, Scheme, conventions, holds_integer_codes, unboxed
from converters.derive.quantized.tiling import Tiling, find_tiling
from converters.errors import MappingError
from converters.support.text import counted, some_names, without_numbers
from converters.weights.selection import Selection, Weight

# Reasons in `left_out`. Stored manifests have these words, so they cannot change.
APPLIED = "applied to its quantized weight"
OF_ACTIVATIONS = "for quantizing activations"

_NAMES_SHOWN = 3


class Claims:
    """What a mapping says about the stored arrays themselves. This one says nothing."""

    def has_rule(self, weight: Weight) -> bool:
        return False

    def ignores(self, weight: Weight) -> bool:
        return False


class _Leaves(NamedTuple):
    """The arrays of one quantized weight, including those that --ignore names."""

    scheme: Scheme
    codes: Weight
    scale: Weight | None
    zero_point: Weight | None

    @property
    def all(self) -> list[Weight]:
        return [leaf for leaf in (self.codes, self.scale, self.zero_point) if leaf]

    @property
    def name(self) -> str:
        return self.scheme.renamed(unboxed(self.codes.name), self.scheme.weight)

    def renamed_codes(self) -> Weight:
        """The codes, under the names that the weight has in a checkpoint that is not quantized."""
        stored_name = unboxed(self.codes.stored_name)
        box = self.codes.stored_name.removeprefix(stored_name)
        former_name = self.codes.former_name and self.scheme.renamed(self.codes.former_name, self.scheme.weight)
        return Weight(
            self.name, self.scheme.renamed(stored_name, self.scheme.weight) + box, self.codes.array, former_name
        )


class _Unusable(Exception):
    """Why one weight cannot be dequantized."""


def dequantized(selection: Selection, claims: Claims | None = None) -> Selection:
    """The selection with float weights only. Raises MappingError if some quantized weight cannot become one.

    A weight stays as it is stored if the mapping has rules for its codes or its scale.
    """
    # Thousands of names may differ only in their numbers, and most checkpoints have nothing quantized.
    samples = {(without_numbers(weight.name), weight.array.dtype): weight for weight in selection.weights}
    candidates = [*samples.values(), *selection.ignored]
    if not any(conventions().concerns(unboxed(weight.name), weight.array) for weight in candidates):
        return selection
    return _Dequantizer(selection, claims or Claims()).result()


def was_dequantized(left_out: Mapping[str, str]) -> bool:
    """Whether `dequantized` changed an export, going by its manifest. Earlier releases wrote codes as they were."""
    return not {APPLIED, OF_ACTIVATIONS}.isdisjoint(left_out.values())


class _Dequantizer:
    def __init__(self, selection: Selection, claims: Claims) -> None:
        self._selection, self._claims = selection, claims
        self._by_name = {unboxed(weight.name): weight for weight in (*selection.ignored, *selection.weights)}
        self._ignored = set(selection.ignored)
        # The weights that nothing has explained so far.
        self._rest = dict.fromkeys(selection.weights)
        # From each reason for a refusal to the names that it is about.
        self._problems: dict[str, list[str]] = defaultdict(list)
        self._padded: dict[tuple[str, Shape, Tiling], bool] = {}

    def result(self) -> Selection:
        self._refuse(conventions().unsupported)
        self._raise_problems()

        floats: dict[Weight, Weight] = {}
        found: list[Quantized] = []
        as_stored: list[str] = []
        left_out: dict[Weight, str] = {}
        ignored = list(self._selection.ignored)
        for leaves in self._all_leaves():
            self._explain(leaves.all)
            if self._ignored.issuperset(leaves.all):
                ignored.append(leaves.renamed_codes())
            elif self._has_own_rules(leaves):
                as_stored.append(leaves.name)
            elif not all(map(self._claims.ignores, leaves.all)) and (weight := self._usable(leaves)):
                found.append(weight)
                floats[leaves.codes] = leaves.renamed_codes()._replace(array=weight.as_floats())
                left_out |= dict.fromkeys(leaves.all[1:], APPLIED)
        of_activations = self._of_activations()
        self._explain(of_activations)
        left_out |= dict.fromkeys(of_activations, OF_ACTIVATIONS)
        self._refuse(conventions().strays)
        self._refuse_unknown_parts({weight.name for weight in found})
        self._raise_problems()

        return replace(
            self._selection,
            weights=[floats.get(weight, weight) for weight in self._selection.weights if weight not in left_out],
            ignored=ignored,
            left_out=self._selection.left_out | {weight.array.name: why for weight, why in left_out.items()},
            notices=[*self._selection.notices, *_notices(found, as_stored, of_activations)],
        )

    def _explain(self, weights: Iterable[Weight]) -> None:
        for weight in weights:
            self._rest.pop(weight, None)

    def _all_leaves(self) -> Iterable[_Leaves]:
        for name, codes in self._by_name.items():
            schemes = [scheme for scheme in conventions().schemes if scheme.takes(name, codes.array)]
            candidates = [self._leaves(scheme, name, codes) for scheme in schemes]
            with_scale = [leaves for leaves in candidates if leaves.scale]
            if with_scale:
                yield with_scale[0]
            elif schemes and (not schemes[0].has_plain_name or holds_integer_codes(codes.array)):
                yield candidates[0]  # It has lost its scale. A float8 kernel may never have had one.

    def _leaves(self, scheme: Scheme, name: str, codes: Weight) -> _Leaves:
        scale = self._by_name.get(scheme.renamed(name, scheme.scale))
        zero_point = self._by_name.get(scheme.renamed(name, scheme.zero_point)) if scheme.zero_point else None
        return _Leaves(scheme, codes, scale, zero_point)

    def _has_own_rules(self, leaves: _Leaves) -> bool:
        # A rule for codes that have the weight's own name is a rule for the weight.
        is_told_by_scale = leaves.scale and leaves.codes.name == leaves.name
        telling = leaves.all[1:] if is_told_by_scale else leaves.all
        return any(map(self._claims.has_rule, telling))

    def _usable(self, leaves: _Leaves) -> Quantized | None:
        try:
            return self._quantized(leaves)
        except _Unusable as reason:
            self._problems[str(reason)].append(leaves.name)
            return None

    def _quantized(self, leaves: _Leaves) -> Quantized:
        scheme, codes = leaves.scheme, leaves.codes.array
        if self._ignored.intersection(leaves.all):
            raise _Unusable("--ignore names only some of its codes, scale and zero point")
        if not leaves.scale:
            raise _Unusable(f"it holds {dtypes.name(codes.dtype)} codes, and their scale is missing")
        if dtypes.name(codes.dtype) not in scheme.dtypes:
            raise _Unusable(f"{scheme.library}'s quantization to {dtypes.name(codes.dtype)} is not supported")
        if "float" not in dtypes.name(leaves.scale.array.dtype):
            raise _Unusable(f"its scale is {dtypes.name(leaves.scale.array.dtype)}, not a float")
        if leaves.zero_point and leaves.zero_point.array.dtype.kind == "c":
            raise _Unusable("its zero point is complex")
        if self._by_name.get(leaves.name, leaves.codes) in self._rest:
            raise _Unusable("it is stored both quantized and not. Leave one out with --ignore")
        zero_point = _tiled(leaves, leaves.zero_point, "zero point") if leaves.zero_point else None
        weight = Quantized(leaves.name, scheme, codes, _tiled(leaves, leaves.scale, "scale"), zero_point)
        if scheme.may_pad and self._is_padded(weight):
            raise _Unusable("its codes show tiles of unequal sizes, as from qwix's padded_ptq, and no size is stored")
        return weight

    def _is_padded(self, weight: Quantized) -> bool:
        """Reads codes, so one weight answers for its like in all other layers."""
        kind = without_numbers(weight.name), weight.codes.shape, weight.scale.tiling
        if kind not in self._padded:
            self._padded[kind] = has_padded_tiles(weight.codes, weight.scale.tiling)
        return self._padded[kind]

    def _refuse(self, refusals: Sequence[Refusal]) -> None:
        for refusal in refusals:
            for weight in self._rest:
                if refusal.fits(unboxed(weight.name), weight.array) and not self._is_claimed(weight):
                    self._problems[refusal.what].append(weight.name)

    def _refuse_unknown_parts(self, quantized_names: set[str]) -> None:
        """Methods such as AWQ keep further arrays below a weight's name or beside it, which change its formula."""
        layers = {name.rpartition(".")[0] for name in quantized_names}
        for weight in self._rest if quantized_names else ():
            keys = unboxed(weight.name).split(".")
            is_below = any(".".join(keys[:depth]) in quantized_names for depth in range(1, len(keys)))
            is_beside = ".".join(keys[:-1]) in layers and conventions().other_formula.search(keys[-1])
            if is_below or is_beside:
                self._problems["an unknown part of a quantized weight"].append(weight.name)

    def _of_activations(self) -> list[Weight]:
        named = [weight for weight in self._rest if conventions().activations.search(unboxed(weight.name))]
        return [weight for weight in named if not self._claims.has_rule(weight)]

    def _is_claimed(self, weight: Weight) -> bool:
        return self._claims.has_rule(weight) or self._claims.ignores(weight)

    def _raise_problems(self) -> None:
        problems = [f"{some_names(names, _NAMES_SHOWN)}: {reason}" for reason, names in self._problems.items()]
        if problems:
            raise MappingError(f"The checkpoint has quantized weights that cannot become floats. {ADVICE}", problems)


def _tiled(leaves: _Leaves, leaf: Weight, role: str) -> Tiled:
    codes, stored = leaves.codes.array.shape, leaf.array.shape
    tiling = find_tiling(leaves.scheme.layout, codes, stored)
    if tiling is None:
        hint = ", which may be packed, as in int4" if "not_packed" in leaves.scheme.checks else ""
        raise _Unusable(f"its {role} of shape {list(stored)} does not fit its codes of shape {list(codes)}{hint}")
    return Tiled(leaf.array, tiling)


def _notices(weights: Sequence[Quantized], as_stored: Sequence[str], of_activations: Sequence[Weight]) -> Iterable[str]:
    if weights:
        kinds = sorted({f"{weight.scheme.library}'s {dtypes.name(weight.codes.dtype)}" for weight in weights})
        sizes = {size for weight in weights for size in weight.scale.tiling.divided_axes(weight.codes.shape).values()}
        tiles = f", in tiles of {' and '.join(map(str, sorted(sizes)))}" if sizes else ""
        yield (
            f"Dequantized {counted(len(weights), 'weight')} from {' and '.join(kinds)}{tiles}. "
            "They are written as floats, and keep their rounding."
        )
    if assumed := [weight.name for weight in weights if weight.scale.tiling.is_assumed]:
        yield (
            "Assumed that these kernels end in their output axes, in order, since their scales would fit other axes "
            f"too: {some_names(assumed, _NAMES_SHOWN)}."
        )
    if as_stored:
        names = some_names(as_stored, _NAMES_SHOWN)
        yield f"Not dequantized, since the mapping has rules for their codes or scales: {names}."
    if of_activations:
        yield (
            "The model also quantized its activations, and the export does not, so its outputs differ a little. "
            f"Left out: {some_names((weight.name for weight in of_activations), _NAMES_SHOWN)}."
        )
