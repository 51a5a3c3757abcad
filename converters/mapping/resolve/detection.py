"""Chooses a mapping when the user names none."""

import statistics
from dataclasses import replace

from converters.errors import MappingError
from converters.mapping.language import catalog
from converters.mapping.language.spec import Spec
from converters.mapping.resolve.matching import Matching, match
from converters.support.text import grouped_by_name
from converters.weights.selection import Selection

# A family is near when more than this share of its tensors have an array with the right name.
_NEAR = 0.5
_MOST_ALIKE = 200


def detect(selection: Selection, generic: str, model_type: object = None) -> tuple[Matching, str]:
    """The matching, and a notice that says which it is. `model_type` is that of the user's config."""
    matchings = _match_families(selection)
    fits = _whole_or_part(_best_fits(matchings), model_type)
    if len(fits) == 1:
        return fits[0], f"Detected the mapping {fits[0].spec.name}."
    if fits:
        raise MappingError(
            "Several families have exactly these arrays, and the wrong one gives a model that loads and is wrong. "
            "Choose by how it was trained, with --mapping NAME:",
            [f"{matching.spec.name}: {matching.spec.description}" for matching in fits],
        )
    if near := [matching for matching in matchings if _is_near(matching)]:
        raise _nearly_fits(near, generic)
    notice = f"No model family fits, so the generic mapping {generic} is used."
    return match(catalog.load(generic), selection), notice


def _whole_or_part(fits: list[Matching], model_type: object) -> list[Matching]:
    """A family that leaves a part of the model out gives way to one that takes it all, unless the config is its own."""
    partial = [matching for matching in fits if matching.omitted]
    asked_for = [matching for matching in partial if model_type and matching.spec.config.model_type == model_type]
    return asked_for or [matching for matching in fits if not matching.omitted] or partial


def fitting(selection: Selection) -> list[Spec]:
    """The families that account for every array."""
    return [matching.spec for matching in _best_fits(_match_families(selection))]


def _best_fits(matchings: list[Matching]) -> list[Matching]:
    """A family that fits only by having no layers of some kind yields to one that has all its tensors."""
    fits = [matching for matching in matchings if matching.fits]
    return [matching for matching in fits if _nearness(matching) == 1] or fits


def _match_families(selection: Selection) -> list[Matching]:
    """May leave out families that are neither near nor fit."""
    sample = _sample(selection)
    families = catalog.families_for(name for weight in sample.weights for name in (weight.name, weight.stored_name))
    if len(sample.weights) < len(selection.weights):
        trials = [match(spec, sample) for spec in families]
        families = [trial.spec for trial in trials if _is_near(trial) or not trial.all_problems]
    return [match(spec, selection) for spec in families]


def _sample(selection: Selection) -> Selection:
    """Enough to rule most families out, where thousands of names differ only in their numbers."""
    groups = grouped_by_name(selection.weights, lambda weight: weight.name, lambda _: None)
    return replace(selection, weights=[weight for group in groups for weight in group[:_MOST_ALIKE]])


def _is_near(matching: Matching) -> bool:
    return _nearness(matching) > _NEAR or any(each.is_variant for each in matching.with_components)


def _nearness(matching: Matching) -> float:
    """The mean over the mapping's components, among which its own few rules do not count."""
    if not matching.components:
        return matching.nearness
    return statistics.fmean(_nearness(inner) for _, inner in matching.components)


def _nearly_fits(near: list[Matching], generic: str) -> MappingError:
    nearest = min(near, key=lambda matching: (len(matching.all_problems), -_nearness(matching)))
    names = " or ".join(matching.spec.name for matching in near if matching.all_problems == nearest.all_problems)
    return MappingError(
        f"The checkpoint nearly fits {names}. Mend the differences, write a mapping that extends it, "
        f"or export the weights under their own names with --mapping {generic}:",
        nearest.all_problems,
    )
