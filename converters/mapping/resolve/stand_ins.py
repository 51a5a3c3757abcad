"""Matches LoRA factors that were saved without their weights.

Each weight is stood in for by the product of its factors: A's axes and then B's. The rules are rewritten to expect
that order, after which the mapping is applied as to any checkpoint.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, NoReturn

from converters.derive.lora import arrangement
from converters.derive.lora.arrangement import Arrangement
from converters.derive.lora.conventions import conventions
from converters.derive.lora.pairs import Pair
from converters.derive.lora.updates import shapes_of
from converters.errors import MappingError
from converters.mapping.language import catalog
from converters.mapping.language.axes import Axes, Side
from converters.mapping.language.spec import Rule, Spec
from converters.mapping.resolve.candidates import Candidates, Match
from converters.mapping.resolve.matching import Matching
from converters.sources import Array
from converters.support.text import fold
from converters.weights.selection import Weight

# A family is near when it has rules for more than this share of the factors.
_NEAR = 0.5


class StandIn(NamedTuple):
    pair: Pair
    weight: Weight
    arrangement: Arrangement


class StandIns(NamedTuple):
    matching: Matching
    found: list[StandIn]


class _ProductAxes(NamedTuple):
    """A rule's axes, in the order of a product."""

    axes: Axes
    # How many of the first dimensions are A's. The others are B's.
    dims_of_a: int


def match_factors(spec: Spec, pairs: Sequence[Pair], prefix: str = "") -> StandIns:
    """A matching of the weights that have factors, and of no others. `prefix` is that of a component's arrays."""
    prefixes = {prefix + component.array_prefix for component in spec.components}
    if len(prefixes) < len(spec.components):
        prefixes = set()  # They are alternatives, and only the weights show which of them the model has.
    # A pair goes to the component with the longest prefix, and otherwise stays with the mapping itself.
    by_prefix: dict[str | None, list[Pair]] = defaultdict(list)
    for pair in pairs:
        by_prefix[max(filter(pair.weight_names[0].startswith, prefixes), key=len, default=None)].append(pair)

    result = _match_own_rules(spec, by_prefix[None], prefix)
    for component in spec.components if prefixes else ():
        inner_prefix = prefix + component.array_prefix
        inner = match_factors(component.spec, by_prefix[inner_prefix], inner_prefix)
        result.matching.components.append((component, inner.matching))
        result.found.extend(inner.found)
    return result


def _match_own_rules(spec: Spec, pairs: Sequence[Pair], prefix: str) -> StandIns:
    dims_of_a: dict[Rule, int] = {}
    if not spec.is_generic:
        dims_of_a = _rules_for_products(spec.rules)
        spec = replace(spec, rules=tuple(dims_of_a))
    candidates = Candidates(spec, [])
    result = StandIns(Matching(spec, is_partial=True), [])
    unmatched = []
    for pair in pairs:
        readings = list(_readings(pair, prefix, candidates, dims_of_a))
        if len(readings) == 1:
            stand_in, matches = readings[0]
            result.found.append(stand_in)
            result.matching.choices.append(matches)
            result.matching.groups.update(match.rule.group for match in matches if match.rule.group)
        else:
            unmatched.append(pair)
    for label, alike in fold(unmatched, lambda pair: pair.weight_names[0], shapes_of):
        result.matching.problems.append(
            f"no rule alone takes {label} with factors of {shapes_of(alike[0])}. "
            "Check --mapping, or give the Orbax checkpoint that was tuned as --base"
        )
    return result


def detect_factors(pairs: Sequence[Pair], model_types: Sequence[object], generic: str) -> StandIns:
    """Chooses the mapping by the factors' names, and by the config's model_type and its text model's, if any."""
    families = catalog.families_for(name for pair in pairs for name in pair.weight_names)
    trials = [match_factors(spec, pairs) for spec in families]
    # If only its text model was tuned, a multimodal model is that family's.
    if any(trial.matching.fits and not trial.matching.components for trial in trials):
        trials = [trial for trial in trials if not trial.matching.components]
    near = [trial for trial in trials if len(trial.found) > len(pairs) * _NEAR]
    if not near:
        return match_factors(catalog.load(generic), pairs)
    of_model_type = [trial for trial in near if _writes_one_of(trial.matching.spec, model_types)]
    near = of_model_type or near
    near = [trial for trial in near if trial.matching.fits] or near
    if len(near) == 1:
        return near[0]
    listed = [f"{trial.matching.spec.name}: {trial.matching.spec.description}" for trial in near]
    if model_types and not of_model_type:
        raise MappingError(
            f"The model_type in the config is {model_types[0]}, but these factors belong to another family. "
            "Give the model that was tuned as --base or --config. It is one of:",
            listed,
        )
    raise MappingError(
        "These factors could belong to several families. Choose by how they were trained, with --mapping NAME:", listed
    )


def _writes_one_of(spec: Spec, model_types: Sequence[object]) -> bool:
    """A family may have several classes, between which an optional group decides."""
    sections = [spec.config.fixed, *(side for group in spec.groups.values() for side in (group.present, group.absent))]
    written = [choice for fixed in sections if "model_type" in fixed for choice in fixed["model_type"].choices]
    return any(model_type in written for model_type in model_types)


def _readings(
    pair: Pair, prefix: str, candidates: Candidates, dims_of_a: Mapping[Rule, int]
) -> Iterator[tuple[StandIn, list[Match]]]:
    """A stand-in for each place of the layers' axis that both the factors and some rule allow."""
    a, b = pair.a.array, pair.b.array
    for stacked in arrangement.stacked_dims(a.shape, b.shape, may_be_vector=bool(dims_of_a)):
        product = arrangement.of_product(a.shape, b.shape, stacked)
        for name in pair.weight_names:
            weight = Weight(name.removeprefix(prefix), name, Array(name, product.shape, a.dtype, _never_read))
            matches = [match for match in candidates.choice(weight) if _may_stack(match, stacked)]
            if dims_of_a:
                matches = [match for match in matches if dims_of_a[match.rule] == len(product.inputs)]
            if matches:
                yield StandIn(pair, weight, product), matches
                break


def _may_stack(match: Match, stacked: Sequence[int]) -> bool:
    """Only a family knows where layers are. Any other mapping must not pass over a reading with layers."""
    is_generic_rule = bool(match.captures.wildcards)
    return is_generic_rule or tuple(stacked) == match.layer_dims


def _never_read() -> NoReturn:
    raise AssertionError("a stand-in has no values")


def _rules_for_products(rules: Sequence[Rule]) -> dict[Rule, int]:
    """The rewritten rules, each with the number of dimensions that it expects of A, besides the rank."""
    seen = set()
    rewritten = {}
    for rule in rules:
        for product in _product_axes(rule):
            # Rules that differ only in the order of the stored axes have become the same.
            key = rule.usual_source, rule.target.text, rule.kind, product
            if key not in seen:
                seen.add(key)
                rewritten[replace(rule, axes=product.axes)] = product.dims_of_a
    return rewritten


def _product_axes(rule: Rule) -> Iterator[_ProductAxes]:
    """Each way in which the axes of a rule can be shared out between two factors."""
    if rule.axes is None:
        return
    source, target = rule.axes
    if len(source.dimensions) == 1:
        yield _ProductAxes(rule.axes, 1)
        return
    input_axes = conventions().input_axes_of(rule.usual_source.replace("/", "."))
    if len(target.dimensions) == 2:
        rows, columns = map(set, target.dimensions)
        # PyTorch has the inputs along the columns, except in an embedding.
        is_embedding = input_axes == "leading" and rows.issuperset(source.dimensions[0])
        inputs, outputs = (rows, columns) if is_embedding else (columns, rows)
    elif input_axes == -2:
        # A tensor of all the experts may have its matrices either way round, so only the stored order tells.
        inputs, outputs = map(set, source.dimensions[-2:])
    else:
        return

    a, b = _shared_out(source, inputs)
    yield _ProductAxes(Axes(Side(a.dimensions + b.dimensions), target), len(a.dimensions))
    # A matrix product flattens the axes of each factor.
    yield _ProductAxes(Axes(Side((tuple(a.names), tuple(b.names))), target), 1)
    # qwix gives A an axis that the layer's input has too, such as the experts.
    a, b = _shared_out(source, set(source.names) - outputs)
    yield _ProductAxes(Axes(Side(a.dimensions + b.dimensions), target), len(a.dimensions))


def _shared_out(source: Side, axes_of_a: set[str]) -> tuple[Side, Side]:
    """The dimensions that have only these axes, and the others."""
    of_a = tuple(dimension for dimension in source.dimensions if axes_of_a.issuperset(dimension))
    of_b = tuple(dimension for dimension in source.dimensions if dimension not in of_a)
    return Side(of_a), Side(of_b)
