"""Chooses among the trees that one step holds."""

import re
from dataclasses import replace

from converters.errors import SourceError, UsageError
from converters.sources.base import Checkpoint, SeveralItems, by_name
from converters.sources.conventions import is_average_name, is_optimizer_name
from converters.sources.orbax import msgpack
from converters.sources.orbax.tree import COMMIT_RECORD, is_tree, read_files, read_tree
from converters.storage import Location

_BOOKKEEPING = re.compile(r"(train_|data_)?(config|metadata|metrics|iter|iterator|dataset|rngs?)")
_STATISTICS = "batch_stats"


def list_items(step: Location) -> dict[str, list[Location]]:
    """Each item's folder, or its msgpack files."""
    items: dict[str, list[Location]] = {}
    for name, entry in sorted(step.entries().items()):
        if entry.is_folder and is_tree(step / name):
            items[name] = [step / name]
        elif shard := msgpack.SHARD.fullmatch(name):
            items.setdefault(shard["stem"], []).append(step / name)
        elif name.endswith(".msgpack") and not entry.is_folder:
            items[name.removesuffix(".msgpack")] = [step / name]
    return items


def open_item(step: Location, manager: Location | None, wanted: str | None, average: bool) -> Checkpoint:
    # Some trainers give the moving average a manager of its own, inside the main one's folder.
    nested = [manager / name / step.name for name in manager.entries() if is_average_name(name)] if manager else []
    nested = [folder for folder in nested if folder.entries()]
    if average and nested:
        checkpoint = replace(_open(nested[0], wanted, False), is_average=True)
    else:
        checkpoint = _open(step, wanted, average)
    if checkpoint.is_average or (checkpoint.item == "params" and _STATISTICS in checkpoint.items):
        checkpoint = _with_statistics(checkpoint, step)
    if not average and (nested or any(map(is_average_name, set(checkpoint.items) - {checkpoint.item or ""}))):
        notice = "This step also has moving-average weights; --ema exports those."
        return replace(checkpoint, notices=(*checkpoint.notices, notice))
    return checkpoint


def _with_statistics(checkpoint: Checkpoint, step: Location) -> Checkpoint:
    """Batch statistics may be an item of their own, and moving averages usually come without them."""
    items = {} if step.file() or is_tree(step) else list_items(step)
    donors = [_STATISTICS] if _STATISTICS in items else _candidates(list(items), False)
    if len(donors) != 1 or any(_STATISTICS in array.path for array in checkpoint.arrays.values()):
        return checkpoint
    donor, root = _read(items[donors[0]]), (_STATISTICS,) if donors == [_STATISTICS] else ()
    arrays = [replace(a, name=".".join((*root, a.name)), path=root + a.path) for a in donor.arrays.values()]
    if statistics := [array for array in arrays if _STATISTICS in array.path]:
        notices = (*checkpoint.notices, f"The batch statistics are taken from the item {donors[0]}.")
        merged = by_name([*checkpoint.arrays.values(), *statistics])
        own, other = checkpoint.fingerprint, donor.fingerprint
        return replace(checkpoint, arrays=merged, fingerprint=lambda: own() + other(), notices=notices)
    return checkpoint


def _open(step: Location, wanted: str | None, average: bool) -> Checkpoint:
    if step.file() or is_tree(step):
        if wanted not in (None, step.name):
            raise UsageError(f"{step} is a single tree, with no item {wanted}. Leave out --item.")
        checkpoint = _read([step])
        return replace(checkpoint, is_average=average and is_average_name(step.name))
    items = list_items(step)
    if not items:
        raise SourceError(f"{step} holds no tree of arrays. Copy or download the checkpoint again.")
    if wanted is not None and wanted not in items:
        raise UsageError(f"{step} has no item {wanted}. --item can be: {', '.join(items)}.")
    names = [wanted] if wanted else _candidates(list(items), average)
    opened = {name: _read(items[name]) for name in names}
    # A config saved as a tree holds only scalars.
    names = [name for name in names if any(a.shape or a.damage for a in opened[name].arrays.values())] or names
    if len(names) > 1:
        raise SeveralItems.of(step, names)
    name = names[0]
    checkpoint = replace(opened[name], item=name, items=tuple(items), is_average=average and is_average_name(name))
    return replace(checkpoint, own_folder=step) if (step / COMMIT_RECORD).file() else checkpoint


def _candidates(names: list[str], average: bool) -> list[str]:
    averages = [name for name in names if is_average_name(name)]
    others = [name for name in names if not (is_optimizer_name(name) or _BOOKKEEPING.fullmatch(name))]
    weights = [name for name in others if name not in averages and not (name == _STATISTICS and "params" in names)]
    return (averages if average else weights) or weights or others or names


def _read(locations: list[Location]) -> Checkpoint:
    first = locations[0]
    if not first.file():
        return read_tree(first)
    if shard := msgpack.SHARD.fullmatch(first.name):
        count, digits = int(shard["count"]), len(shard["count"])
        names = (f"{shard['stem']}-{index + 1:0{digits}}-of-{shard['count']}.msgpack" for index in range(count))
        locations = [first.parent / name for name in names]
    return read_files(locations)
