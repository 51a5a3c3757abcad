"""The arrays that a mapping must account for, after --ema and --ignore."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from converters.errors import SourceError, UsageError
from converters.sources import Array, Checkpoint
from converters.support.globs import Globs
from converters.support.text import counted, fold_names, some
from converters.weights.wrappers import sort_arrays

IGNORED = "--ignore"


class Weight(NamedTuple):
    # Without wrappers.
    name: str
    # With --ema, the name of the weight that the array stands in for.
    stored_name: str
    array: Array


@dataclass
class Selection:
    weights: list[Weight] = field(default_factory=list)
    # Left out unless a rule asks for them by name.
    state: list[Weight] = field(default_factory=list)
    # The stored names of state that might be learned after all.
    doubtful: list[str] = field(default_factory=list)
    ignored: list[Weight] = field(default_factory=list)
    # From stored name to the reason.
    left_out: dict[str, str] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)


def select(checkpoint: Checkpoint, ema: bool, ignore: Sequence[str], as_stored: bool) -> Selection:
    if as_stored and ema and not checkpoint.is_average:
        raise UsageError("This mapping writes every array, moving averages included. Leave out --ema.")
    selection = _as_stored(checkpoint) if as_stored else _weights(checkpoint, ema)
    for glob in ignore:
        globs = Globs([glob])
        if not any(
            globs.match(leaf.name, leaf.stored_name, leaf.array.name) for leaf in selection.weights + selection.state
        ):
            selection.notices.append(f"--ignore {glob} matches no array.")
    if ignore:
        _ignore(selection, Globs(ignore))
    if damage := [leaf.array.damage for leaf in selection.weights if leaf.array.damage]:
        raise damaged(damage)
    return selection


def damaged(problems: Sequence[str]) -> SourceError:
    distinct = list(dict.fromkeys(problems))
    return SourceError("The checkpoint is damaged.", distinct) if distinct[1:] else SourceError(distinct[0])


def _as_stored(checkpoint: Checkpoint) -> Selection:
    return Selection([Weight(name, name, array) for name, array in checkpoint.arrays.items()])


def _weights(checkpoint: Checkpoint, ema: bool) -> Selection:
    found = sort_arrays(checkpoint.arrays)
    selection = Selection(state=[Weight(array.name, array.name, array) for array in found.state])
    selection.left_out = {array.name: "training state" for array in found.state}
    selection.left_out |= {array.name: "moving average" for array in found.averages.values()}
    if ema and not (found.averages or found.is_average or checkpoint.is_average):
        raise UsageError("The checkpoint has no moving-average weights. Leave out --ema, or name them with --item.")
    for path, weight in found.weights:
        array = found.averages.get(weight.name, weight) if ema else weight
        if array is not weight:
            del selection.left_out[array.name]
            selection.left_out[weight.name] = "replaced by its moving average"
        selection.weights.append(Weight(".".join(path), weight.name, array))
    selection.doubtful = [array.name for array in found.doubtful]
    if not found.averages:
        return selection
    if not ema:
        selection.notices.append("The checkpoint also has moving-average weights; --ema exports those.")
    elif plain := [leaf.name for leaf in selection.weights if leaf.array.name == leaf.stored_name]:
        listed = some(fold_names(plain), 4)
        selection.notices.append(f"No moving average is stored for {counted(len(plain), 'array')}: {listed}.")
    return selection


def _ignore(selection: Selection, globs: Globs) -> None:
    def kept(candidates: list[Weight]) -> list[Weight]:
        return [leaf for leaf in candidates if not globs.match(leaf.name, leaf.stored_name, leaf.array.name)]

    weights = kept(selection.weights)
    names = {leaf.stored_name for leaf in weights}
    selection.ignored = [leaf for leaf in selection.weights if leaf.stored_name not in names]
    selection.left_out |= {leaf.array.name: IGNORED for leaf in selection.ignored}
    selection.weights, selection.state = weights, kept(selection.state)
    selection.doubtful = [name for name in selection.doubtful if not globs.match(name)]
