"""Which of a quantized weight's stored arrays a mapping deals with itself."""

from collections.abc import Sequence

from converters.derive.quantized import Claims
from converters.derive.quantized.schemes import conventions
from converters.mapping.language.spec import Spec
from converters.mapping.resolve.candidates import Candidates, Match
from converters.weights.selection import Weight


class MappingClaims(Claims):
    def __init__(self, spec: Spec, weights: Sequence[Weight]) -> None:
        self._spec = spec
        self._candidates = Candidates(spec, weights)

    def has_rule(self, weight: Weight) -> bool:
        return any(map(_is_deliberate, self._candidates.matches(weight)))

    def ignores(self, weight: Weight) -> bool:
        return bool(self._spec.ignore.match(*self._candidates.spellings(weight)))


def _is_deliberate(found: Match) -> bool:
    """A rule such as `**.scale` is meant for norms, and takes a quantization scale only by chance."""
    if not found.captures.wildcards:
        return True
    return any(conventions().telling_words.search(source.pattern.text) for source in found.rule.sources)
