"""Chooses a mapping when the user names none."""

from dataclasses import replace

from converters.errors import MappingError
from converters.mapping.language import catalog
from converters.mapping.resolve.matching import Matching, match
from converters.support.text import grouped_by_name
from converters.weights.selection import Selection

# A family is near when more than this share of its tensors have an array with the right name.
_NEAR = 0.5
_MOST_ALIKE = 200


def detect(selection: Selection, generic: str) -> tuple[Matching, str]:
    """The matching, and a notice that says which it is."""
    specs = [spec for spec in map(catalog.load, catalog.names()) if spec.document.get("detect", not spec.is_generic)]
    if len((sample := _sample(selection)).weights) < len(selection.weights):
        specs = [spec for spec in specs if _is_near(trial := match(spec, sample)) or not trial.problems]
    matchings = [match(spec, selection) for spec in specs]
    fitting = [matching for matching in matchings if matching.choices and not matching.problems]
    if len(fitting) == 1:
        return fitting[0], f"Detected the mapping {fitting[0].spec.name}."
    if fitting:
        raise MappingError(
            "Several families have exactly these arrays, and the wrong one gives a model that loads and is wrong. "
            "Choose by how it was trained, with --mapping NAME:",
            [f"{matching.spec.name}: {matching.spec.description}" for matching in fitting],
        )
    if near := list(filter(_is_near, matchings)):
        nearest = min(near, key=lambda matching: (len(matching.problems), -matching.nearness))
        alike = " or ".join(matching.spec.name for matching in near if matching.problems == nearest.problems)
        raise MappingError(
            f"The checkpoint nearly fits {alike}. Mend the differences, write a mapping that extends it, "
            f"or export the weights under their own names with --mapping {generic}:",
            nearest.problems,
        )
    notice = f"No model family fits, so the generic mapping {generic} is used."
    return match(catalog.load(generic), selection), notice


def _is_near(matching: Matching) -> bool:
    return matching.nearness > _NEAR or matching.is_variant


def _sample(selection: Selection) -> Selection:
    """Enough to rule most families out, where thousands of names differ only in their numbers."""
    groups = grouped_by_name(selection.weights, lambda leaf: leaf.name, lambda _: None)
    return replace(selection, weights=[leaf for group in groups for leaf in group[:_MOST_ALIKE]])
