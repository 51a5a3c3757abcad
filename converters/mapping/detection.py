"""Chooses a mapping when the user names none."""

from converters.errors import MappingError
from converters.mapping import catalog
from converters.mapping.leaves import Leaves
from converters.mapping.matching import Matching, match

# A family is near when more than this share of its tensors have an array with the right name.
_NEAR = 0.5


def detect(leaves: Leaves, generic: str) -> tuple[Matching, str]:
    """The matching, and a notice that says which it is."""
    specs = [spec for spec in map(catalog.load, catalog.names()) if spec.document.get("detect", not spec.is_generic)]
    matchings = [match(spec, leaves) for spec in specs]
    fitting = [matching for matching in matchings if matching.choices and not matching.problems]
    if len(fitting) == 1:
        return fitting[0], f"Detected the mapping {fitting[0].spec.name}."
    if fitting:
        raise MappingError(
            "Several families have exactly these arrays, and the wrong one gives a model that loads and is wrong. "
            "Choose by how it was trained, with --mapping NAME:",
            [f"{matching.spec.name}: {matching.spec.description}" for matching in fitting],
        )
    if near := [matching for matching in matchings if matching.nearness > _NEAR]:
        nearest = min(near, key=lambda matching: (len(matching.problems), -matching.nearness))
        alike = " or ".join(matching.spec.name for matching in near if matching.problems == nearest.problems)
        raise MappingError(
            f"The checkpoint nearly fits {alike}. Mend the differences, write a mapping that extends it, "
            f"or export the weights under their own names with --mapping {generic}:",
            nearest.problems,
        )
    notice = f"No model family fits, so the generic mapping {generic} is used."
    return match(catalog.load(generic), leaves), notice
