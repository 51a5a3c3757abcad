"""Which arrays would give a model's tensors under a mapping."""

from collections.abc import Iterator, Mapping
from typing import Any

from converters.core.boxes import Shape
from converters.errors import MappingError
from converters.mapping.language.axes import positions
from converters.mapping.language.names import Pattern, Template
from converters.mapping.language.spec import SLOT, Reverse, Rule, Spec
from converters.mapping.resolve.equations import Fit
from converters.mapping.resolve.sizes import Sizes
from converters.sources import Array
from converters.support.text import some


def require_reversible(spec: Spec) -> Reverse:
    """The mapping's `reverse` section, if the mapping can be run backwards."""
    if spec.is_generic:
        why = "it matches names by wildcards and drops wrappers, so the original tree cannot be known"
    elif any(rule.axes is None or rule.target.wildcards for rule in spec.rules):
        why = "some of its rules have wildcards or no `axes`, so the arrays' names and shapes cannot be known"
    elif spec.reverse is None:
        why = "it has no `reverse` section to say which form of the checkpoint the training code restores"
    else:
        return spec.reverse
    raise MappingError(f"The mapping {spec.name} cannot be reversed: {why}. nnx-llama and maxtext-* can.")


def arrays_for(spec: Spec, tensors: Mapping[str, Array], config: Mapping[str, Any]) -> dict[str, Array]:
    """The arrays, without data, of the form that the mapping marks for this."""
    examples = _rules_in_use(spec, tensors)
    if not examples:
        found, wanted = some(list(tensors), 2), spec.rules[-1].target.text
        raise MappingError(
            f"The mapping {spec.name} gives names like {wanted}, but the model has {found}. "
            "Save it from the class with the language-model head, or choose another mapping."
        )
    fits = [_fit(rule, tensor) for rule, tensor in examples.items()]
    sizes = _sizes(spec, fits, config)
    arrays = {}
    for fit in fits:
        for name, shape in _stored_arrays(spec, fit.rule, sizes.of(fit)):
            arrays[name] = Array(name, shape, examples[fit.rule].dtype, chunks=list)
    return arrays


def _rules_in_use(spec: Spec, tensors: Mapping[str, Array]) -> dict[Rule, Array]:
    """Of the rules that give the same tensors, the first, with one such tensor."""
    taken: set[str] = set()
    examples = {}
    for rule in spec.rules:
        name = Template(rule.targets[0]).example
        if name not in tensors or not taken.isdisjoint(rule.targets):
            continue
        if rule.join:
            raise MappingError(f"{rule.where}: a rule with `join` cannot be reversed.")
        if rule.parts:
            raise MappingError(f"{rule.where}: a rule with `parts` cannot be reversed. Put unfused rules before it.")
        examples[rule] = tensors[name]
        taken.update(rule.targets)
    return examples


def _fit(rule: Rule, tensor: Array) -> Fit:
    assert rule.axes
    return Fit.of(rule, rule.axes.target, tensor.shape, f"{tensor.name} {list(tensor.shape)}")


def _sizes(spec: Spec, fits: list[Fit], config: Mapping[str, Any]) -> Sizes:
    sizes = Sizes(spec)
    sizes.learn_from_config(config)
    sizes.learn_from_shapes(fits)
    problems = [*sizes.problems, *sizes.undecided(fits)]
    for fit in fits:
        problems += [f"{spec.label(axis)} is missing" for axis in fit.rule.target.fields if axis not in sizes.of(fit)]
    if problems:
        raise MappingError(f"config.json does not fit the mapping {spec.name}.", list(dict.fromkeys(problems)))
    return sizes


def _stored_arrays(spec: Spec, rule: Rule, sizes: Mapping[str, int]) -> Iterator[tuple[str, Shape]]:
    """The names and shapes of one rule's arrays. Each place takes as many whole cycles of layers as are left."""
    assert rule.axes
    layer_shape = rule.axes.source.shape(sizes)
    layers_placed = 0
    for source in rule.sources:
        place, shape, counts = source.place, layer_shape, dict(sizes)
        if place:
            cycle = place.cycle if isinstance(place.cycle, int) else 1
            cycles = (sizes[place.index] - layers_placed) // cycle
            if not place.is_reversed_into or not cycles:
                continue
            layers_placed += cycles * cycle
            counts |= {place.index: cycles, SLOT: cycle}
            if place.dim is not None:
                shape = (*shape[: place.dim], cycles, *shape[place.dim :])
        for name in _names(spec, source.pattern, counts):
            yield name, shape


def _names(spec: Spec, pattern: Pattern, counts: Mapping[str, int]) -> Iterator[str]:
    for indices in positions(pattern.fields, counts):
        fields = {axis: spec.words[axis][number] if axis in spec.words else number for axis, number in indices.items()}
        yield pattern.plainest.fill(fields).replace("/", ".")
