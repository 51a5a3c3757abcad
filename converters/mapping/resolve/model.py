"""The whole stage: from a checkpoint's arrays to a model's tensors and config."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from converters.core import dtypes
from converters.core.dtypes import DType
from converters.core.tensors import Tensor
from converters.errors import MappingError
from converters.mapping.language.spec import Spec
from converters.mapping.resolve import config as configs
from converters.mapping.resolve import mismatches, partial, ties, uncast
from converters.mapping.resolve.adjustments import Adjuster
from converters.mapping.resolve.binding import Binding, bind
from converters.mapping.resolve.config.values import Config
from converters.mapping.resolve.constants import constants_of
from converters.mapping.resolve.derivations import Derivation
from converters.mapping.resolve.layer_kinds import LayerKinds
from converters.mapping.resolve.matching import Matching
from converters.mapping.resolve.tensors import ModelTensors, collect
from converters.sources import Array
from converters.support.text import fold_names, some, some_names
from converters.weights.selection import Selection


@dataclass(frozen=True)
class Model:
    spec: Spec
    tensors: list[Tensor]
    derivations: list[Derivation]
    # What moves read besides the checkpoint's arrays.
    constant_arrays: dict[str, Array]
    # From each tied tensor to the one that it is the same as.
    ties: dict[str, str]
    config: dict[str, Any]
    # The same under the mapping's own keys, and with what the class assumes where a published config is silent.
    effective_config: dict[str, Any]
    # Where each value of the config came from, in a few words.
    config_origins: dict[str, str]
    sizes: dict[str, int]
    # From stored name to the reason.
    left_out: dict[str, str]
    notices: list[str]


class UnfitError(MappingError):
    """A checkpoint or its config does not fit a mapping. A model with components gathers the problems of several."""

    problems: Sequence[str] = ()
    is_about_config = False

    @classmethod
    def of(cls, spec: Spec, problems: Sequence[str], is_about_config: bool) -> "UnfitError":
        advice = " Give config values with --config FILE or --set KEY=VALUE." if is_about_config else ""
        if spec.config.is_published and not spec.is_generic:
            advice += " --mapping hugging-face takes the tensors unchecked."
        # A misspelt section may be the cause of the others.
        listed = list(dict.fromkeys([*problems, *spec.notices]))
        error = cls(f"Cannot export with the mapping {spec.name}.{advice}", listed)
        error.problems, error.is_about_config = problems, is_about_config
        return error


class _Sized(NamedTuple):
    """The rules bound to the arrays' sizes, with what follows from those."""

    config: Config
    binding: Binding
    kinds: LayerKinds


def build(
    matching: Matching,
    selection: Selection,
    settings: configs.Settings,
    dtype: DType | None,
    is_named: bool,
) -> Model:
    """The tensors of the mapping's own rules, without its components'.

    Reports every problem at once. Presets count only if the user named the mapping.
    """
    spec = matching.spec
    if matching.is_partial:
        matching = partial.with_groups_of_config(matching, configs.given(spec.config, settings).values)
    matching = _narrowed_by_kind(matching, settings, is_named)
    config, binding, kinds = _sized(matching, settings, is_named)
    # An array in the wrong kind of layer also has the wrong sizes, so this comes first.
    binding.problems[:0] = kinds.problems(binding.bound)
    problems = [*matching.problems, *binding.problems, *config.problems]
    if configs.is_multimodal(spec.config, settings) and settings.purpose is configs.Purpose.EXPORT:
        problems += mismatches.wanted_by_the_config(matching.omitted)

    # Arithmetic on a config that is known to be wrong would only add misleading problems.
    values = {**config.values, **binding.sizes.shared}
    adjuster = Adjuster(spec, [] if problems else config.adjustments, values)
    collected = ModelTensors() if binding.problems else collect(matching, binding, kinds, adjuster, dtype)
    constants = constants_of(matching, collected.tensors, None if problems else values, dtype)
    tensors = collected.tensors + constants.tensors
    tied = ties.in_force(spec, config.values)
    if not binding.problems:
        if _records_dtype(matching, settings, dtype):
            configs.add_dtype(config, collected.tensors)
        problems += [*config.problems, *collected.problems, *constants.problems]
        if not spec.config.is_published:  # A published model may store a tensor that its config ties.
            problems += ties.problems(tied, tensors)
        problems += _fills_out_of_range(tensors)
    if problems:
        problems += list(settings.from_run.explanations(config, problems))
        raise UnfitError.of(spec, problems, is_about_config=bool(binding.problems or config.problems))

    used = {bound.match.weight.array.name for bound in binding.bound}
    notices = [*spec.notices, *binding.notices, *config.notices, *constants.notices]
    notices += [*mismatches.omitted(matching.omitted), *uncast.notices(tensors, dtype)]
    notices += [*adjuster.notices(), *_assumptions(binding), *_doubts(selection, used)]
    written = configs.written(config, spec.config, settings)
    return Model(
        spec=spec,
        tensors=ties.with_copies(tied, tensors),
        derivations=collected.derivations + constants.derivations,
        constant_arrays=constants.arrays,
        ties={tie.copy: tie.original for tie in tied},
        config=written.values,
        effective_config=config.values,
        config_origins=written.origins,
        sizes=binding.sizes.written,
        left_out=_left_out(matching, selection, used),
        notices=notices,
    )


def _sized(matching: Matching, settings: configs.Settings, is_named: bool) -> _Sized:
    """The given config tells sizes that shapes leave open, and the shapes then complete the config."""
    config = configs.given(matching.spec.config, settings)
    binding = bind(matching, config.values)
    configs.complete(config, matching, binding.sizes, settings, is_named)
    return _Sized(config, binding, LayerKinds(matching.spec, binding.sizes.written, config.values))


def _narrowed_by_kind(matching: Matching, settings: configs.Settings, is_named: bool) -> Matching:
    """Where rules for different kinds of layer could take an array, keeps those for the kind that it lies in.

    Kinds follow from the complete config, which in turn needs the number of layers. So a trial comes first.
    """
    if all(found.rule.kind is choice[0].rule.kind for choice in matching.choices for found in choice):
        return matching
    trial = _sized(matching, settings, is_named)
    choices = [trial.kinds.narrowed(choice, trial.binding.numbering) for choice in matching.choices]
    return replace(matching, choices=choices)


def _records_dtype(matching: Matching, settings: configs.Settings, dtype: DType | None) -> bool:
    """Whether the config gets the tensors' dtype. A published one keeps its own, unless the user has a say in it."""
    if matching.is_partial:
        return False
    user_has_a_say = dtype is not None or any(key in settings.overrides for key in configs.DTYPE_KEYS)
    return user_has_a_say or not matching.spec.config.is_published


def _fills_out_of_range(tensors: list[Tensor]) -> Iterator[str]:
    for tensor in tensors:
        for fill in tensor.fills:
            if not dtypes.can_hold(tensor.dtype, fill.value):
                yield f"{tensor.name} is to be filled with {fill.value}, which {dtypes.name(tensor.dtype)} cannot hold"


def _assumptions(binding: Binding) -> Iterator[str]:
    """Notices of what the rules that were used have guessed."""
    arrays: dict[str, list[str]] = {}
    for bound in binding.bound:
        if assumption := bound.match.rule.assumption:
            arrays.setdefault(assumption, []).append(bound.match.weight.name)
    for assumption, names in arrays.items():
        yield f"Assumed {assumption}: {some_names(names, 4)}."
    if arrays:
        yield (
            "To change an assumption, give your PyTorch module as --like FILE.py:NAME, "
            "or edit the output of `convert mapping draft SRC` and use it as --mapping."
        )


def _doubts(selection: Selection, used: set[str]) -> Iterator[str]:
    """A notice of the training state that might be learned after all."""
    if labels := fold_names(name for name in selection.doubtful if name not in used):
        yield (
            f"Taken for training state, being single numbers outside params: {some(labels)}. "
            "If the model needs one, give it a rule in a mapping."
        )


def _left_out(matching: Matching, selection: Selection, used: set[str]) -> dict[str, str]:
    reasons = selection.left_out | {weight.array.name: "ignored by the mapping" for weight in matching.ignored}
    return {name: why for name, why in reasons.items() if name not in used}
