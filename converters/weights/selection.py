"""The arrays that a mapping must account for, after --ema and --ignore."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from converters.errors import SourceError, UsageError
from converters.sources import Array, Checkpoint
from converters.support.globs import Globs
from converters.support.text import counted, some_names
from converters.weights.roles import Roles
from converters.weights.sorting import find_former_roles, find_roles, find_roles_in_one_replica

IGNORED = "--ignore"
_REPLACED = "replaced by its moving average"


class Weight(NamedTuple):
    # Without wrappers.
    name: str
    # With --ema, the name of the weight that the array stands in for.
    stored_name: str
    array: Array
    # The name that earlier releases gave it, if that is another.
    former_name: str | None = None

    def matches(self, globs: Globs) -> bool:
        """Whether a glob fits any of the names that a user may know this weight by."""
        names = [self.name, self.stored_name, self.array.name, ".".join(self.array.path), self.former_name]
        return globs.match(*filter(None, names))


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
    # Whether `select_as_formerly` may give other weights.
    has_former_view: bool = False


def select(checkpoint: Checkpoint, ema: bool, ignore: Sequence[str], as_stored: bool) -> Selection:
    """The checkpoint's weights, or with `as_stored` all its arrays. Raises SourceError if one of them is damaged."""
    if as_stored or checkpoint.is_hugging_face:
        return _usable(_every_array(checkpoint, ema), ignore)
    roles = find_roles_in_one_replica(checkpoint.arrays)
    selection = _weights(checkpoint, roles, ema)
    selection.has_former_view = roles.is_refined or bool(checkpoint.former_paths)
    return _usable(selection, ignore)


def select_as_formerly(checkpoint: Checkpoint, ema: bool, ignore: Sequence[str]) -> Selection:
    """The weights with the names and shapes that version 0.1.0 gave them, for its exports and its mappings."""
    return _usable(_weights(checkpoint, find_former_roles(checkpoint), ema), ignore)


def _usable(selection: Selection, ignore: Sequence[str]) -> Selection:
    """Applies --ignore, and refuses the damaged weights that are left."""
    if ignore:
        _notice_unused_globs(selection, ignore)
        _ignore(selection, Globs(ignore))
    if problems := [weight.array.damage for weight in selection.weights if weight.array.damage]:
        raise damaged(problems)
    return selection


def non_weights(checkpoint: Checkpoint) -> dict[str, str]:
    """From the stored name of each array that is no weight to "training state" or "moving average".

    Unlike `select`, this also works on a checkpoint with damaged weights.
    """
    if checkpoint.is_hugging_face:
        return {}
    return find_roles(checkpoint.arrays).non_weights()


def damaged(problems: Sequence[str]) -> SourceError:
    """One error for all the problems, each named once."""
    distinct = list(dict.fromkeys(problems))
    if len(distinct) == 1:
        return SourceError(distinct[0])
    return SourceError("The checkpoint is damaged.", distinct)


def _as_stored(array: Array) -> Weight:
    return Weight(array.name, array.name, array)


def _every_array(checkpoint: Checkpoint, ema: bool) -> Selection:
    if ema and not checkpoint.is_average:
        raise UsageError("This mapping writes every array, moving averages included. Leave out --ema.")
    return Selection([_as_stored(array) for array in checkpoint.arrays.values()])


def _weights(checkpoint: Checkpoint, roles: Roles, ema: bool) -> Selection:
    if ema and not (roles.averages or roles.is_average or checkpoint.is_average):
        raise UsageError("The checkpoint has no moving-average weights. Leave out --ema, or name them with --item.")
    selection = Selection(
        weights=[
            Weight(".".join(path), array.name, array, roles.former_names.get(array.name))
            for path, array in roles.weights
        ],
        state=[_as_stored(array) for array in roles.state],
        doubtful=[array.name for array in roles.doubtful],
        left_out=roles.non_weights(),
        notices=roles.notices,
    )
    if roles.averages and ema:
        _use_averages(selection, roles)
    elif roles.averages:
        selection.notices.append("The checkpoint also has moving-average weights; --ema exports those.")
    return selection


def _use_averages(selection: Selection, roles: Roles) -> None:
    """Puts each weight's moving average in its place. A weight that has none stays."""
    without_average = []
    for index, weight in enumerate(selection.weights):
        if average := roles.averages.get(weight.stored_name):
            selection.weights[index] = weight._replace(array=average)
            del selection.left_out[average.name]
            selection.left_out[weight.stored_name] = _REPLACED
        else:
            without_average.append(weight.name)
    if without_average:
        listed = some_names(without_average, 4)
        selection.notices.append(f"No moving average is stored for {counted(len(without_average), 'array')}: {listed}.")


def _notice_unused_globs(selection: Selection, ignore: Sequence[str]) -> None:
    candidates = selection.weights + selection.state
    for glob in ignore:
        globs = Globs([glob])
        if not any(candidate.matches(globs) for candidate in candidates):
            selection.notices.append(f"--ignore {glob} matches no array.")


def _ignore(selection: Selection, globs: Globs) -> None:
    kept = []
    for weight in selection.weights:
        if weight.matches(globs):
            selection.ignored.append(weight)
            selection.left_out[weight.array.name] = IGNORED
        else:
            kept.append(weight)
    selection.weights = kept
    selection.state = [entry for entry in selection.state if not entry.matches(globs)]
    selection.doubtful = [name for name in selection.doubtful if not globs.match(name)]
