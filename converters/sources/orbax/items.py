"""Chooses among the trees that one step holds."""

import re
from dataclasses import replace

from converters.errors import SourceError, UsageError
from converters.sources.base import Array, Checkpoint, SeveralItems, by_name
from converters.sources.conventions import is_average_name, is_optimizer_name
from converters.sources.orbax import commits, msgpack
from converters.sources.orbax.folders import COMMIT_RECORD, is_tree, list_items
from converters.sources.orbax.keras_callback import with_keras_roles
from converters.sources.orbax.tree import read_files, read_tree
from converters.storage import Location

_BOOKKEEPING = re.compile(r"(train_|data_)?(config|metadata|metrics|iter|iterator|dataset|rngs?)")
_STATISTICS = "batch_stats"


def open_item(step: Location, run: Location | None, wanted: str | None, average: bool) -> Checkpoint:
    """The item that is wanted, or else the one that holds the weights or their moving average."""
    averaged_step = _averaged_step(step, run) if run else None
    if average and averaged_step:
        _refuse_unfinished(averaged_step)
        checkpoint = replace(_open(averaged_step, wanted, average=False), is_average=True)
    else:
        checkpoint = _open(step, wanted, average)

    has_statistics_item = checkpoint.item == "params" and _STATISTICS in checkpoint.items
    if checkpoint.is_average or has_statistics_item:
        checkpoint = _with_statistics(checkpoint, step)

    has_average_item = any(is_average_name(item) for item in checkpoint.items if item != checkpoint.item)
    if not average and (averaged_step or has_average_item):
        return with_notice(checkpoint, "This step also has moving-average weights; --ema exports those.")
    return checkpoint


def _averaged_step(step: Location, run: Location) -> Location | None:
    """The same step in the run of its own that some trainers give the moving average, inside the main run's folder."""
    for name in run.entries():
        if is_average_name(name) and (run / name / step.name).entries():
            return run / name / step.name
    return None


def _open(step: Location, wanted: str | None, average: bool) -> Checkpoint:
    if _is_single_tree(step):
        if wanted not in (None, step.name):
            raise UsageError(f"{step} is a single tree, with no item {wanted}. Leave out --item.")
        return replace(_read(step), is_average=average and is_average_name(step.name))

    items = list_items(step)
    if not items:
        raise SourceError(f"{step} holds no tree of arrays. Copy or download the checkpoint again.")
    if wanted is not None and wanted not in items:
        raise UsageError(f"{step} has no item {wanted}. --item can be: {', '.join(items)}.")
    candidates = [wanted] if wanted else _likely_weights(list(items), average)
    opened = {name: _read_item(items[name]) for name in candidates}
    # A config that was saved as a tree holds only scalars.
    candidates = [name for name in candidates if not _holds_only_scalars(opened[name])] or candidates
    if len(candidates) > 1:
        raise SeveralItems.of(step, candidates)

    name = candidates[0]
    checkpoint = replace(opened[name], item=name, items=tuple(items), is_average=average and is_average_name(name))
    if (step / COMMIT_RECORD).file():
        return replace(checkpoint, own_folder=step)
    return checkpoint


def _is_single_tree(step: Location) -> bool:
    return bool(step.file()) or is_tree(step)


def _holds_only_scalars(checkpoint: Checkpoint) -> bool:
    return not any(array.shape or array.damage for array in checkpoint.arrays.values())


def _likely_weights(items: list[str], average: bool) -> list[str]:
    """The items whose names suit best. Where none suits, the next best are given, so the list is never empty."""
    averages = [name for name in items if is_average_name(name)]
    if average and averages:
        return averages
    of_the_model = [name for name in items if not is_optimizer_name(name) and not _BOOKKEEPING.fullmatch(name)]
    weights = [name for name in of_the_model if name not in averages]
    if "params" in items:
        weights = [name for name in weights if name != _STATISTICS]
    return weights or of_the_model or items


def _with_statistics(checkpoint: Checkpoint, step: Location) -> Checkpoint:
    """Adds the batch statistics of another item. They may be saved apart, and moving averages usually lack them."""
    if _is_single_tree(step) or any(_STATISTICS in array.path for array in checkpoint.arrays.values()):
        return checkpoint
    items = list_items(step)
    candidates = [_STATISTICS] if _STATISTICS in items else _likely_weights(list(items), average=False)
    if len(candidates) != 1:
        return checkpoint

    name = candidates[0]
    other = _read_item(items[name])
    if name == _STATISTICS:
        statistics = [_under(_STATISTICS, array) for array in other.arrays.values()]
    else:
        statistics = [array for array in other.arrays.values() if _STATISTICS in array.path]
    if not statistics:
        return checkpoint
    merged = replace(
        checkpoint,
        arrays=by_name([*checkpoint.arrays.values(), *statistics]),
        fingerprint=lambda: checkpoint.fingerprint() + other.fingerprint(),
    )
    return with_notice(merged, f"The batch statistics are taken from the item {name}.")


def _under(key: str, array: Array) -> Array:
    return replace(array, name=f"{key}.{array.name}", path=(key, *array.path))


def with_notice(checkpoint: Checkpoint, notice: str) -> Checkpoint:
    return replace(checkpoint, notices=(*checkpoint.notices, notice))


def _refuse_unfinished(location: Location) -> None:
    if fault := commits.fault(location):
        raise SourceError(f"{location} is {fault}. Let the save finish, or choose another with --step or --item.")


def _read_item(item: Location) -> Checkpoint:
    """An item can be added to a step that is finished already, so it is judged too."""
    _refuse_unfinished(item)
    return _read(item)


def _read(location: Location) -> Checkpoint:
    if not location.file():
        return with_keras_roles(read_tree(location))
    shard = msgpack.SHARD.fullmatch(location.name)
    if shard is None:
        return read_files([location])
    # The names are worked out, not listed, so that a lost file is noticed.
    stem, count = shard["stem"], shard["count"]
    names = [f"{stem}-{number:0{len(count)}}-of-{count}.msgpack" for number in range(1, int(count) + 1)]
    return read_files([location.parent / name for name in names] or [location])
