"""Lets shapes decide among the rules that could take an array."""

from collections.abc import Iterator, Sequence

from converters.mapping.language.stacks import Place
from converters.mapping.resolve.candidates import Match
from converters.mapping.resolve.equations import Fit
from converters.mapping.resolve.sizes import Sizes
from converters.support.text import fold

# The ways that are still open for one array.
Choice = dict[Fit, Match]


class Alternatives:
    def __init__(self, matches: Sequence[Sequence[Match]], sizes: Sizes) -> None:
        """`matches` has the candidates of each array."""
        self._sizes = sizes
        self._fits: dict[object, Fit] = {}
        self._choices = [{self._fit(match): match for match in candidates} for candidates in matches]

    def _fit(self, match: Match) -> Fit:
        key = match.rule, match.place, match.layer_shape
        if key not in self._fits:
            example = f"{match.weight.stored_name} {list(match.weight.array.shape)}"
            side = match.rule.axes.source if match.rule.axes else None
            self._fits[key] = Fit.of(match.rule, side, match.layer_shape, example)
        return self._fits[key]

    def narrow(self, is_final: bool) -> None:
        """Learns sizes from the arrays that have one rule left, and strikes out the rules that those contradict."""
        is_narrowing = True
        while is_narrowing:
            settled = [fit for choice in self._choices if len(choice) == 1 for fit in choice]
            self._sizes.learn_from_shapes(list(dict.fromkeys(settled)))
            is_narrowing = self._strike_out(is_final)

    def _strike_out(self, is_final: bool) -> bool:
        """Returns whether any way was struck out."""
        open_choices = self._open_choices()
        open_fits = {fit for choice in open_choices for fit in choice}
        allowed = {fit for fit in open_fits if self._sizes.allows(fit)}
        wrong_places = _wrong_places(open_choices, allowed)
        has_struck = False
        for choice in open_choices:
            still_possible = [
                fit for fit, match in choice.items() if fit in allowed and match.place not in wrong_places
            ]
            if not still_possible and not is_final:
                continue
            if not still_possible:
                still_possible = [next(iter(choice))]  # Kept so that its contradiction is reported.
            for fit in choice.keys() - still_possible:
                del choice[fit]
                has_struck = True
        return has_struck

    def _open_choices(self) -> list[Choice]:
        return [choice for choice in self._choices if len(choice) > 1]

    def ambiguities(self) -> Iterator[str]:
        """The problems of the arrays that several rules still fit."""
        ambiguous = [list(choice.values()) for choice in self._open_choices()]
        for label, alike in fold(ambiguous, lambda matches: matches[0].weight.stored_name, len):
            rules = " and ".join(dict.fromkeys(match.rule.where for match in alike[0]))
            yield f"{label} fits {rules} in several ways, and its shape cannot decide. Restate the right one"

    def chosen(self) -> list[tuple[Fit, Match]]:
        """The first way that is left for each array."""
        return [next(iter(choice.items())) for choice in self._choices]


def _wrong_places(choices: Sequence[Choice], allowed: set[Fit]) -> set[Place]:
    """The places that some array's shape rules out. All arrays have their layers in the same place."""
    wrong: set[Place] = set()
    for choice in choices:
        possible = {match.place for fit, match in choice.items() if fit in allowed}
        if possible:
            wrong.update(match.place for match in choice.values() if match.place and match.place not in possible)
    return wrong
