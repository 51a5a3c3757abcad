"""Which arrays would give a model's tensors under a mapping."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from converters.core.boxes import Shape
from converters.errors import MappingError
from converters.mapping.language import catalog
from converters.mapping.language.axes import positions
from converters.mapping.language.spec import PART, Reverse, Rule, Spec
from converters.mapping.language.yaml_file import at
from converters.mapping.resolve import config as configs
from converters.mapping.resolve.assembly import settings_of
from converters.mapping.resolve.config.values import SET
from converters.mapping.resolve.geometry import part_length
from converters.mapping.resolve.layer_kinds import LayerKinds
from converters.mapping.resolve.matching import Matching
from converters.mapping.resolve.sizes import DEFAULT, Sizes
from converters.mapping.reverse.places import Holder, Placer
from converters.mapping.reverse.uses import Use, rules_in_use
from converters.sources import Array
from converters.support import limits
from converters.support.text import some


class Wanted(NamedTuple):
    """An array of the checkpoint."""

    # Without data or padding, and under the name that its rule has for it.
    array: Array
    padded_shape: Shape
    # Its place's own, if it has one.
    prefix: str | None

    def full_name(self, wrapping: Reverse) -> str:
        """With the wrappers that the training code expects."""
        prefix = wrapping.prefix if self.prefix is None else self.prefix
        return f"{prefix}{self.array.name}{wrapping.suffix}".replace("/", ".")


class Padding(NamedTuple):
    """A size that --set makes larger than the model's, which undoes an export's trimming."""

    config_key: str
    in_model: int
    in_checkpoint: int


class Arrays(NamedTuple):
    wanted: list[Wanted]
    paddings: list[Padding]


def require_reversible(spec: Spec) -> Reverse:
    """The mapping's `reverse` section, if the mapping can be run backwards."""
    if spec.is_generic:
        why = "it matches names by wildcards and drops wrappers, so the original tree cannot be known"
    elif any(rule.axes is None or rule.target.wildcards for rule in _all_rules(spec)):
        why = "some of its rules have wildcards or no `axes`, so the arrays' names and shapes cannot be known"
    elif spec.reverse is None:
        why = "it has no `reverse` section to say which form of the checkpoint the training code restores"
    else:
        return spec.reverse
    raise MappingError(
        f"The mapping {spec.name} cannot be reversed: {why}. "
        "Name the family of the code that will load the checkpoint. docs/back-to-orbax.md lists them."
    )


def _all_rules(spec: Spec) -> list[Rule]:
    return [*spec.rules, *(rule for component in spec.components for rule in _all_rules(component.spec))]


def arrays_for(spec: Spec, tensors: Mapping[str, Array], settings: configs.Settings) -> Arrays:
    """The arrays of the form that the mapping marks for this, with those of its components."""
    arrays = _own_arrays(spec, tensors, settings) if spec.rules else Arrays([], [])
    # Of the components that take the same arrays, the first that the model has tensors for.
    prefixes_taken = set()
    for component in spec.components:
        prefix = component.tensor_prefix
        inside = {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
        if not inside or component.array_prefix in prefixes_taken:
            continue
        prefixes_taken.add(component.array_prefix)
        inner = arrays_for(component.spec, inside, settings_of(component, settings))
        for wanted in inner.wanted:
            array = replace(wanted.array, name=component.array_prefix + wanted.array.name)
            arrays.wanted.append(wanted._replace(array=array))
        key_prefix = f"{component.config_key}." if component.config_key else ""
        arrays.paddings.extend(each._replace(config_key=key_prefix + each.config_key) for each in inner.paddings)
    return arrays


def _own_arrays(spec: Spec, tensors: Mapping[str, Array], settings: configs.Settings) -> Arrays:
    given = configs.given(spec.config, settings)
    # The shapes alone give these, since --set may ask for more.
    set_sizes = {axis: key for axis in spec.trim if (key := spec.label(axis)) and given.origins.get(key) == SET}
    sizes = Sizes(spec)
    sizes.learn_from_config({key: value for key, value in given.values.items() if key not in set_sizes.values()})
    for index in spec.stacks:
        if sizes.shared.get(index, 0) > limits.ARRAYS:
            raise MappingError(f"{spec.label(index)} is above the limit of {limits.ARRAYS:,}.")

    kinds = _kinds_and_cycles(spec, tensors, sizes, settings)
    # The sizes choose among the rules, and those that the config lacks are learnt through a first choice.
    sizes.learn_from_shapes([fit for use in rules_in_use(spec, tensors, sizes.shared, kinds) for fit in use.fits])
    uses = rules_in_use(spec, tensors, sizes.shared, kinds)
    _learn_from_tensors(spec, uses, sizes, kinds)

    paddings = {}
    for axis, key in set_sizes.items():
        size = given.values[key]
        if type(size) is int and size > sizes.shared.get(axis, size):
            paddings[axis] = Padding(key, sizes.shared[axis], size)
    placer = Placer(spec, sizes.shared, kinds)
    wanted = [array for use in uses for array in _arrays_of(spec, use, sizes, placer, paddings)]
    return Arrays(wanted, list(paddings.values()))


def _kinds_and_cycles(spec: Spec, tensors: Mapping[str, Array], sizes: Sizes, settings: configs.Settings) -> LayerKinds:
    """Completes the config on trial, since it says which layers are of which kind. Adds the cycles to `sizes`.

    What is wrong with the config is left to the export that checks the arrays.
    """
    uses = rules_in_use(spec, tensors, sizes.shared, kinds=None)
    if not uses:
        found, wanted = some(list(tensors), 2), spec.rules[-1].target.text
        advice = "Save it from the class with the language-model head, or choose another mapping."
        if others := _other_mappings_for(settings.from_file.get("model_type"), spec):
            advice = f"Its model_type goes back with --mapping {' or '.join(others)}."
        raise MappingError(f"The mapping {spec.name} gives names like {wanted}, but the model has {found}. {advice}")
    config = configs.given(spec.config, settings)
    matching = Matching(spec, groups={use.rule.group for use in uses if use.rule.group})
    configs.complete(config, matching, sizes, settings, is_named=True)
    kinds = LayerKinds(spec, sizes.shared, config.values)
    places = [place for stack in spec.stacks.values() for place in stack.places if place.is_reversed_into]
    # A place for the last layer of each cycle shows the length, if the config lists the layers' kinds.
    for place in sorted(places, key=lambda place: not place.holds_last_slot):
        cycle = place.cycle
        if not isinstance(cycle, str) or cycle not in spec.sizes or cycle in sizes.shared:
            continue
        if place.holds_last_slot and place.kind and kinds.layers_of(place.kind):
            sizes.learn(cycle, min(kinds.layers_of(place.kind)) + 1, "the config")
        else:
            sizes.learn_from_config({spec.label(cycle): config.values.get(spec.label(cycle))})
    return kinds


def _other_mappings_for(model_type: object, spec: Spec) -> list[str]:
    """The installed ones that can be reversed, unless the given mapping is for that model_type itself."""
    if model_type in (None, spec.config.model_type):
        return []
    installed = map(catalog.load, catalog.names())
    return [other.name for other in installed if other.reverse and other.config.model_type == model_type]


def _learn_from_tensors(spec: Spec, uses: Sequence[Use], sizes: Sizes, kinds: LayerKinds) -> None:
    """Raises unless every size that the arrays need is then known."""
    for use in uses:
        if use.rule.shards and use.rule.shards not in sizes.shared:
            sizes.learn(use.rule.shards, 1, DEFAULT)
    fits = [fit for use in uses for fit in use.fits]
    sizes.learn_from_shapes(fits)
    problems = [*kinds.problems([]), *sizes.problems, *sizes.undecided(fits)]
    for use in uses:
        rule, known = use.rule, sizes.of(use.fits[0])
        unknown = [axis for axis in rule.target.fields if axis not in known and axis != PART]
        problems += [f"{spec.label(axis)} is missing" for axis in unknown]
    if problems:
        raise MappingError(f"config.json does not fit the mapping {spec.name}.", list(dict.fromkeys(problems)))


def _arrays_of(spec: Spec, use: Use, sizes: Sizes, placer: Placer, paddings: Mapping[str, Padding]) -> Iterator[Wanted]:
    rule = use.rule
    assert rule.axes
    with at(rule.where):
        stored_sizes = _stored_sizes(rule, sizes.of(use.fits[0]))
    layer_shape = rule.axes.source.shape(stored_sizes)
    padded_shape = rule.axes.source.shape(stored_sizes | _padded_sizes(rule, paddings))
    _, example = next(use.examples())
    for holder in placer.holders(rule, use.layers):
        place = holder.source.place
        prefix = place.reverse_prefix if place else None
        for name in _names(spec, rule, holder, stored_sizes):
            array = Array(name, holder.shape(layer_shape), example.dtype, chunks=list)
            yield Wanted(array, holder.shape(padded_shape), prefix)


def _stored_sizes(rule: Rule, known: Mapping[str, int]) -> dict[str, int]:
    """An array has all of its own parts, but only its own part of a joined tensor."""
    sizes = dict(known)
    if rule.parts_axis:
        sizes[rule.parts_axis] = sum(part_length(length, known) for length in rule.parts.values())
    if rule.join:
        sizes[rule.join.axis] = part_length(rule.join.lengths[rule.join.part], known)
    return sizes


def _padded_sizes(rule: Rule, paddings: Mapping[str, Padding]) -> dict[str, int]:
    assert rule.axes
    inner_axes = {axis for dimension in rule.axes.source.dimensions for axis in dimension[1:]}
    for axis in paddings.keys() & inner_axes:
        raise MappingError(
            f"{rule.where}: {paddings[axis].config_key} cannot be padded, as it lies inside another axis."
        )
    return {axis: padding.in_checkpoint for axis, padding in paddings.items()}


def _names(spec: Spec, rule: Rule, holder: Holder, sizes: Mapping[str, int]) -> Iterator[str]:
    """An index in the name, other than the layer's, makes several arrays of one."""
    pattern = holder.source.pattern.plainest
    open_axes = [axis for axis in pattern.fields if axis not in holder.indices]
    if unknown := [axis for axis in open_axes if axis not in sizes]:
        raise MappingError(f"{rule.where}: this rule cannot be reversed without {unknown[0]}. Give it in `sizes`.")
    if math.prod(sizes[axis] for axis in open_axes) > limits.ARRAYS:
        raise MappingError(f"{pattern.text} would be more arrays than the limit of {limits.ARRAYS:,}.")
    for position in positions(open_axes, sizes):
        indices = {**holder.indices, **position}
        fields = {axis: spec.words[axis][number] if axis in spec.words else number for axis, number in indices.items()}
        yield pattern.fill(fields).replace("/", ".")
