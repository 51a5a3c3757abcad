"""Builds a model that has components: each of them by itself, then the mapping's own tensors, and then the whole."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from converters.core.dtypes import DType
from converters.core.tensors import Tensor
from converters.mapping.language.spec import Component
from converters.mapping.resolve import model
from converters.mapping.resolve.components import as_seen_from_outside, nested_values
from converters.mapping.resolve.config import DTYPE_KEYS, RunConfig, Settings
from converters.mapping.resolve.matching import Matching
from converters.mapping.resolve.model import Model, UnfitError
from converters.support.text import some_names
from converters.weights.selection import Selection

_ORIGIN = "its component"


class _Part(NamedTuple):
    component: Component
    # With the component's prefix before the names of its tensors.
    model: Model


def build(matching: Matching, selection: Selection, settings: Settings, dtype: DType | None, is_named: bool) -> Model:
    """Builds any model, with components or without. Reports the problems of all of them at once."""
    spec = matching.spec
    if not spec.components:
        return model.build(matching, selection, settings, dtype, is_named)

    parts: list[_Part] = []
    problems: list[str] = []
    is_about_config = False
    for component, inner in matching.components:
        try:
            built = build(inner, Selection(), settings_of(component, settings), dtype, is_named)
            parts.append(_Part(component, _with_prefix(built, component.tensor_prefix)))
        except UnfitError as error:
            problems += [as_seen_from_outside(component, problem) for problem in error.problems]
            is_about_config |= error.is_about_config
    if problems:
        raise UnfitError.of(spec, [*matching.problems, *problems], is_about_config)

    own = model.build(matching, selection, _own_settings(parts, settings), dtype, is_named)
    whole = _joined(own, parts)
    if conflicts := [*_size_conflicts(own, parts), *_name_conflicts(whole.tensors)]:
        raise UnfitError.of(spec, conflicts, is_about_config=False)
    return whole


def settings_of(component: Component, settings: Settings) -> Settings:
    key = component.config_key
    if key is None:
        return settings
    return replace(
        settings,
        from_file=nested_values(key, settings.from_file),
        overrides=nested_values(key, settings.overrides),
        from_run=settings.from_run.under(key),
    )


def _own_settings(parts: Sequence[_Part], settings: Settings) -> Settings:
    """What is left for the mapping itself, with the components' finished configs for its expressions to read."""
    nested: dict[str, Any] = {}
    for component, built in parts:
        if component.config_key is None:  # It has taken all that the user said.
            return replace(settings, from_file=built.config, overrides={}, from_run=RunConfig())
        nested[component.config_key] = built.config

    def outside(values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if name.partition(".")[0] not in nested}

    return replace(
        settings,
        from_file=outside(settings.from_file) | nested,
        overrides=outside(settings.overrides),
        from_run=replace(settings.from_run, values=outside(settings.from_run.values)),
    )


def _with_prefix(built: Model, prefix: str) -> Model:
    """The model with a prefix before its tensors, and before its constants, which two components may call alike."""
    if not prefix:
        return built

    def renamed(tensor: Tensor) -> Tensor:
        moves = tuple(
            move._replace(array=prefix + move.array) if move.array in built.constant_arrays else move
            for move in tensor.moves
        )
        return replace(tensor, name=prefix + tensor.name, moves=moves)

    tensors = {tensor.name: renamed(tensor) for tensor in built.tensors}
    derivations = [
        replace(derivation, tensors=tuple(tensors[tensor.name] for tensor in derivation.tensors))
        for derivation in built.derivations
    ]
    return replace(
        built,
        tensors=list(tensors.values()),
        derivations=derivations,
        constant_arrays={prefix + name: replace(a, name=prefix + name) for name, a in built.constant_arrays.items()},
        ties={prefix + copy: prefix + original for copy, original in built.ties.items()},
    )


def _joined(own: Model, parts: Sequence[_Part]) -> Model:
    whole = own
    for component, built in parts:
        whole = replace(
            _with_config_of(component, built, whole),
            tensors=whole.tensors + built.tensors,
            derivations=whole.derivations + built.derivations,
            constant_arrays=whole.constant_arrays | built.constant_arrays,
            ties=whole.ties | built.ties,
            left_out=whole.left_out | built.left_out,
            notices=whole.notices + [as_seen_from_outside(component, notice) for notice in built.notices],
        )
    # The mapping's own tensors are few, so the largest model says which dtype most weights have.
    models = [own, *(part.model for part in parts)]
    largest = max(models, key=lambda each: sum(tensor.nbytes for tensor in each.tensors))
    dtypes = {key: largest.config[key] for key in DTYPE_KEYS if key in largest.config and whole.config}
    return replace(whole, config=whole.config | dtypes)


def _with_config_of(component: Component, built: Model, whole: Model) -> Model:
    key = component.config_key
    if key is None:
        return replace(
            whole,
            config=built.config | whole.config,
            effective_config=built.effective_config | whole.effective_config,
            config_origins=whole.config_origins | built.config_origins,
        )
    # Only the outermost config names a class to load.
    nested = {name: value for name, value in built.config.items() if name != "architectures"}
    return replace(
        whole,
        config=whole.config | {key: nested},
        effective_config=whole.effective_config | {key: built.effective_config},
        config_origins=whole.config_origins | {key: _ORIGIN},
    )


def _size_conflicts(own: Model, parts: Sequence[_Part]) -> Iterator[str]:
    """The problems of the sizes that components must share with one another, or with the mapping's own arrays."""
    claims: dict[str, dict[str, int]] = {axis: {"the other arrays": size} for axis, size in own.sizes.items()}
    for component, built in parts:
        for axis, inner_axis in component.sizes.items():
            if inner_axis in built.sizes:
                where = f"the {built.spec.label(inner_axis)} of {component.name}"
                claims.setdefault(axis, {})[where] = built.sizes[inner_axis]
    for axis, sizes in claims.items():
        if len(set(sizes.values())) > 1:
            found = " and ".join(f"{size} in {where}" for where, size in sizes.items())
            yield f"{axis} is {found}, so they are not parts of one model"


def _name_conflicts(tensors: Sequence[Tensor]) -> Iterator[str]:
    counts = Counter(tensor.name for tensor in tensors)
    if repeated := [name for name, count in counts.items() if count > 1]:
        yield f"{some_names(repeated)} would be written twice. Give each component a `to` of its own"
