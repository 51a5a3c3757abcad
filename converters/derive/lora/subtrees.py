"""Joins a model that was split for training and saved as two subtrees, such as `frozen` and `lora`."""

from dataclasses import replace

from converters.derive.lora import pairs as pairing
from converters.derive.lora.conventions import conventions
from converters.errors import UsageError
from converters.weights.selection import Selection, Weight


def rejoined(selection: Selection) -> Selection:
    """The selection without the keys that part the factors from their weights. Unchanged if there are none.

    Raises UsageError if the factors fit several subtrees.
    """
    pairs = pairing.sort(selection.weights).pairs
    keys = {_first_key(pair.a) for pair in pairs}
    if len(keys) != 1 or pairing.weights_of(pairs, selection.weights):
        return selection
    key = keys.pop()
    is_above_a_half = conventions().above_a_half.fullmatch
    if not is_above_a_half(key):
        return selection
    other_keys = sorted(filter(is_above_a_half, {_first_key(weight) for weight in selection.weights} - {key}))

    # The weights have no key of their own left if it was a known one, such as `params`.
    trials = {"": _without({key}, selection)}
    if not _is_whole(trials[""]):
        trials |= {other: _without({key, other}, selection) for other in other_keys}
    fitting = [other for other, trial in trials.items() if _is_whole(trial)]
    if len(fitting) > 1:
        raise UsageError(
            f"The LoRA factors under {key} fit the weights under {' and under '.join(fitting)}. "
            f"Leave out all but those that were tuned, as with --ignore '{fitting[-1]}.*'."
        )
    if fitting:
        where = f"under {fitting[0]}" if fitting[0] else "beside it"
        notice = f"The LoRA factors under {key} are taken for those of the weights {where}."
        return replace(trials[fitting[0]], notices=[*selection.notices, notice])
    return trials[""] if conventions().above_factors.fullmatch(key) else selection


def _first_key(weight: Weight) -> str:
    """Empty for an array at the top."""
    key, dot, _ = weight.name.partition(".")
    return key if dot else ""


def _without(keys: set[str], selection: Selection) -> Selection:
    def renamed(weight: Weight) -> Weight:
        key = _first_key(weight)
        return weight._replace(name=weight.name.removeprefix(f"{key}.")) if key in keys else weight

    weights = list(map(renamed, selection.weights))
    return pairing.without_wrappers(replace(selection, weights=weights), weights)


def _is_whole(selection: Selection) -> bool:
    """Whether every pair has its weight and its module, and every array a name of its own."""
    names = set(map(pairing.dotted, selection.weights))
    pairs = pairing.sort(selection.weights).pairs
    has_every_weight = bool(pairs) and all(names.intersection(pair.weight_names) for pair in pairs)
    # A key right above the factors is their own module.
    has_modules = all(_first_key(pair.a) for pair in pairs)
    return has_every_weight and has_modules and len(names) == len(selection.weights)
