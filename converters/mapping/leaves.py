"""The arrays that a mapping must account for, after --ema and --ignore."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from converters.errors import SourceError, UsageError
from converters.mapping.names import Globs
from converters.mapping.wrappers import sort_arrays
from converters.sources import Array, Checkpoint
from converters.text import counted, fold_names, some

IGNORED = "--ignore"


class Leaf(NamedTuple):
    # Without wrappers.
    name: str
    # With --ema, the name of the weight that the array stands in for.
    stored_name: str
    array: Array


@dataclass
class Leaves:
    weights: list[Leaf] = field(default_factory=list)
    # Left out unless a rule asks for them by name.
    state: list[Leaf] = field(default_factory=list)
    # The stored names of state that might be learned after all.
    doubtful: list[str] = field(default_factory=list)
    ignored: list[Leaf] = field(default_factory=list)
    # From stored name to the reason.
    left_out: dict[str, str] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)


def select(checkpoint: Checkpoint, ema: bool, ignore: Sequence[str], as_stored: bool) -> Leaves:
    if as_stored and ema and not checkpoint.is_average:
        raise UsageError("This mapping writes every array, moving averages included. Leave out --ema.")
    leaves = _as_stored(checkpoint) if as_stored else _weights(checkpoint, ema)
    for glob in ignore:
        globs = Globs([glob])
        if not any(globs.match(leaf.name, leaf.stored_name, leaf.array.name) for leaf in leaves.weights + leaves.state):
            leaves.notices.append(f"--ignore {glob} matches no array.")
    if ignore:
        _ignore(leaves, Globs(ignore))
    if damage := [leaf.array.damage for leaf in leaves.weights if leaf.array.damage]:
        raise damaged(damage)
    return leaves


def damaged(problems: Sequence[str]) -> SourceError:
    distinct = list(dict.fromkeys(problems))
    return SourceError("The checkpoint is damaged.", distinct) if distinct[1:] else SourceError(distinct[0])


def _as_stored(checkpoint: Checkpoint) -> Leaves:
    return Leaves([Leaf(name, name, array) for name, array in checkpoint.arrays.items()])


def _weights(checkpoint: Checkpoint, ema: bool) -> Leaves:
    found = sort_arrays(checkpoint.arrays)
    leaves = Leaves(state=[Leaf(array.name, array.name, array) for array in found.state])
    leaves.left_out = {array.name: "training state" for array in found.state}
    leaves.left_out |= {array.name: "moving average" for array in found.averages.values()}
    if ema and not (found.averages or found.is_average or checkpoint.is_average):
        raise UsageError("The checkpoint has no moving-average weights. Leave out --ema, or name them with --item.")
    for path, weight in found.weights:
        array = found.averages.get(weight.name, weight) if ema else weight
        if array is not weight:
            del leaves.left_out[array.name]
            leaves.left_out[weight.name] = "replaced by its moving average"
        leaves.weights.append(Leaf(".".join(path), weight.name, array))
    leaves.doubtful = [array.name for array in found.doubtful]
    if not found.averages:
        return leaves
    if not ema:
        leaves.notices.append("The checkpoint also has moving-average weights; --ema exports those.")
    elif plain := [leaf.name for leaf in leaves.weights if leaf.array.name == leaf.stored_name]:
        listed = some(fold_names(plain), 4)
        leaves.notices.append(f"No moving average is stored for {counted(len(plain), 'array')}: {listed}.")
    return leaves


def _ignore(leaves: Leaves, globs: Globs) -> None:
    def kept(candidates: list[Leaf]) -> list[Leaf]:
        return [leaf for leaf in candidates if not globs.match(leaf.name, leaf.stored_name, leaf.array.name)]

    weights = kept(leaves.weights)
    names = {leaf.stored_name for leaf in weights}
    leaves.ignored = [leaf for leaf in leaves.weights if leaf.stored_name not in names]
    leaves.left_out |= {leaf.array.name: IGNORED for leaf in leaves.ignored}
    leaves.weights, leaves.state = weights, kept(leaves.state)
    leaves.doubtful = [name for name in leaves.doubtful if not globs.match(name)]
