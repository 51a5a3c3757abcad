"""Which arrays would give a model's tensors under a mapping."""

from collections.abc import Iterator, Mapping
from typing import Any

from converters.core import dtypes
from converters.core.boxes import Shape
from converters.errors import MappingError
from converters.mapping.language import axes
from converters.mapping.language.names import Template
from converters.mapping.language.spec import SLOT, Rule, Spec
from converters.mapping.resolve.sizes import Fit, Sizes
from converters.sources import Array
from converters.support.text import some

Tensors = Mapping[str, tuple[Shape, dtypes.DType]]


def require_reversible(spec: Spec) -> None:
    if spec.is_generic:
        why = "it matches names by wildcards and drops wrappers, so the original tree cannot be known"
    elif any(rule.axes is None or rule.target.wildcards for rule in spec.rules):
        why = "some of its rules have wildcards or no `axes`, so the arrays' names and shapes cannot be known"
    elif "reverse" not in spec.document:
        why = "it has no `reverse` section to say which form of the checkpoint the training code restores"
    else:
        return
    raise MappingError(f"The mapping {spec.name} cannot be reversed: {why}. nnx-llama and maxtext-* can.")


def arrays_for(spec: Spec, tensors: Tensors, config: Mapping[str, Any]) -> dict[str, Array]:
    """The arrays, without data, of the form that the mapping marks for this."""
    rules = _first_rules(spec, tensors)
    if not rules:
        found, wanted = some(list(tensors), 2), spec.rules[-1].target.text
        raise MappingError(
            f"The mapping {spec.name} gives names like {wanted}, but the model has {found}. "
            "Save it from the class with the language-model head, or choose another mapping."
        )
    sizes = Sizes(spec)
    sizes.adopt(config)
    fits = {}
    for rule, name in rules.items():
        assert rule.axes
        fits[rule] = Fit.of(rule, rule.axes.target, tensors[name][0], f"{name} {list(tensors[name][0])}")
    sizes.propagate(list(fits.values()))
    problems = [*sizes.problems, *sizes.undecided(fits.values())]
    for rule, fit in fits.items():
        unknown = [axis for axis in rule.target.fields if axis not in sizes.of(fit)]
        problems += [f"{spec.label(axis)} is missing" for axis in unknown]
    if problems:
        raise MappingError(f"config.json does not fit the mapping {spec.name}.", list(dict.fromkeys(problems)))
    arrays = {}
    for rule, fit in fits.items():
        for name, shape in _stored(spec, rule, sizes.of(fit)):
            arrays[name] = Array(name, shape, tensors[rules[rule]][1], list)
    return arrays


def _first_rules(spec: Spec, tensors: Tensors) -> dict[Rule, str]:
    """Of the rules that give the same tensors, the first, with the name of one such tensor."""
    taken: set[str] = set()
    rules = {}
    for rule in spec.rules:
        first = Template(rule.targets[0])
        name = first.fill(dict.fromkeys(first.fields, 0))
        if name in tensors and taken.isdisjoint(rule.targets):
            if rule.parts:
                raise MappingError(
                    f"{rule.where}: a rule with `parts` cannot be reversed. Put unfused rules before it."
                )
            rules[rule] = name
            taken.update(rule.targets)
    return rules


def _stored(spec: Spec, rule: Rule, sizes: Mapping[str, int]) -> Iterator[tuple[str, Shape]]:
    assert rule.axes
    shape, words = axes.shape(rule.axes.source, sizes), spec.section("words")
    done = 0
    for place, pattern in rule.sources:
        if place and not place.is_reversed_into:
            continue
        counts = dict(sizes)
        stored_shape = shape
        if place:
            cycle = place.cycle if isinstance(place.cycle, int) else 1
            rows = (sizes[place.index] - done) // cycle
            counts |= {place.index: rows, SLOT: cycle}
            done += rows * cycle
            if place.dim is not None:
                stored_shape = (*shape[: place.dim], rows, *shape[place.dim :])
            if not rows:
                continue
        for indices in axes.positions(pattern.fields, counts):
            fields = {f: words[f][n] if f in words else n for f, n in indices.items()}
            yield pattern.plainest.fill(fields).replace("/", "."), stored_shape
