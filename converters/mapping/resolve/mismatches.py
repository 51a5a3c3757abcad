"""Says what is wrong with the arrays that no rule takes."""

from collections.abc import Iterator, Mapping, Sequence

from converters.mapping.language.names import levels
from converters.mapping.language.spec import Refusal, Spec
from converters.mapping.resolve.candidates import Match
from converters.support.globs import Globs
from converters.support.text import fold, fold_names, without_numbers
from converters.weights.selection import Weight

# Fewer nested module names than this are common to many models.
_TELLING_DEPTH = 3
_EXAMPLES = 2


def unmatched(spec: Spec, weights: Sequence[Weight]) -> Iterator[str]:
    """The problems of weights whose names no rule fits. The mapping may know what some of them are."""
    unexplained = list(weights)
    for refusal in spec.refusals:
        if refused := [weight for weight in unexplained if refusal.arrays.match(weight.name)]:
            yield _refused(refusal, refused)
            unexplained = [weight for weight in unexplained if not refusal.arrays.match(weight.name)]
    for label in fold_names(weight.stored_name for weight in unexplained):
        yield f"no rule takes {label}. Add one, or leave it out with --ignore"


def _refused(refusal: Refusal, weights: Sequence[Weight]) -> str:
    return f"{_listed(weights)}: {refusal.explanation}. To leave out on purpose: {_ignoring(refusal, weights)}"


def _listed(weights: Sequence[Weight]) -> str:
    labels = fold_names(weight.stored_name for weight in weights)
    listed = ", ".join(labels[:_EXAMPLES])
    if len(labels) > _EXAMPLES:
        listed += f" and {len(labels) - _EXAMPLES} more like them"
    return listed


def _ignoring(refusal: Refusal, weights: Sequence[Weight]) -> str:
    """The options that leave the weights out. A glob is anchored at a name that may have lost a prefix."""
    globs: dict[str, None] = {}
    for glob in refusal.arrays.texts:
        matches = Globs([glob]).match
        for weight in weights:
            if matches(weight.name):
                globs[glob] = None
            elif Globs([f"*{glob}"]).match(weight.name):
                globs[f"*{glob}"] = None
    return " ".join(f"--ignore '{glob}'" for glob in globs)


def omitted(weights: Mapping[Refusal, Sequence[Weight]]) -> Iterator[str]:
    """The notices of what a mapping's `leave_out` has left out."""
    for omission, left_out in weights.items():
        yield f"Left out {_listed(left_out)}: {omission.explanation}."


def wanted_by_the_config(weights: Mapping[Refusal, Sequence[Weight]]) -> Iterator[str]:
    """The problems of leaving arrays out although the user's config describes a model that has them."""
    for omission, left_out in weights.items():
        yield (
            f"{_listed(left_out)}: {omission.explanation}, but the config is that of a multimodal model. "
            f"For the text model alone, give its own config, or {_ignoring(omission, left_out)}"
        )


def wrong_rank(matches: Sequence[Match]) -> Iterator[str]:
    for label, alike in fold(matches, lambda found: found.weight.stored_name, lambda found: found.rule):
        shape, rule = list(alike[0].weight.array.shape), alike[0].rule
        yield f"{label} has the shape {shape}, of another rank than {rule.where} expects"


def is_variant(spec: Spec, weights: Sequence[Weight]) -> bool:
    """Whether some refused weight lies in one of the family's own modules, which shows the family even so."""
    refused = {
        without_numbers(weight.stored_name)
        for refusal in spec.refusals
        for weight in weights
        if refusal.arrays.match(weight.name)
    }
    if not refused:
        return False
    modules = [source.pattern.modules for rule in spec.rules for source in rule.sources]
    telling = [keys for keys in modules if len(keys) >= _TELLING_DEPTH]
    return any(keys <= path for path in map(levels, refused) for keys in telling)
