"""Divides an export's files among tasks, so that each array is decoded by one task alone.

Files that draw on the same arrays make one share. Where that would leave most of the work to one task, as with
stacked layers or ranks, each file is a share of its own. The arrays that several of them need are then first turned
into relay files: the finished tensors end to end, from which each share copies its own.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from converters.core.tensors import File, Tensor, arrays_read_by
from converters.sources.base import digest

# A share of several files is at most this part of the export, so that it keeps no cluster waiting.
_LARGEST_SHARE = 1 / 8


@dataclass(frozen=True)
class Share:
    """The files that one task writes."""

    files: tuple[File, ...]
    is_relay: bool = False
    # The names of the relay files that it reads.
    relays: frozenset[str] = frozenset()


class _Placed(NamedTuple):
    file: File
    tensor: Tensor


def relayed_name(file: File, tensor: Tensor) -> str:
    """What a tensor is called in a relay file. Its own name may be that of another rank's tensor too."""
    return f"{file.name}/{tensor.name}"


def divide(files: Sequence[File], relay_size: int) -> list[Share]:
    """The shares, with those of the relay files first. They depend on nothing else, so a rerun gets the same."""
    most = sum(file.nbytes for file in files) * _LARGEST_SHARE
    shares: list[Share] = []
    separate: list[File] = []
    for positions in _linked([_arrays_of(file.tensors) for file in files]):
        group = tuple(files[position] for position in positions)
        if sum(file.nbytes for file in group) <= most:
            shares.append(Share(group))
        else:
            separate += group

    relay_shares = []
    relays_by_file = defaultdict(set)
    for content in _packed(_spanning(separate), relay_size):
        relay = _relay_file(content)
        relay_shares.append(Share((relay,), is_relay=True))
        for placed in content:
            relays_by_file[placed.file.name].add(relay.name)
    shares += [Share((file,), relays=frozenset(relays_by_file[file.name])) for file in separate]
    return relay_shares + shares


def remaining(shares: Sequence[Share], finished: Mapping[str, object]) -> list[Share]:
    """The shares without their finished files, and without the relay files that only those needed."""
    trimmed = [replace(share, files=tuple(f for f in share.files if f.name not in finished)) for share in shares]
    unfinished = [share for share in trimmed if share.files]
    needed = {name for share in unfinished for name in share.relays}
    return [share for share in unfinished if not share.is_relay or share.files[0].name in needed]


def _spanning(files: Sequence[File]) -> list[list[_Placed]]:
    """The groups of tensors that draw on the same arrays, and lie in more than one file."""
    tensors = [_Placed(file, tensor) for file in files for tensor in file.tensors if tensor.nbytes]
    linked = _linked([_arrays_of([placed.tensor]) for placed in tensors])
    groups = [[tensors[position] for position in positions] for positions in linked]
    return [group for group in groups if len({placed.file.name for placed in group}) > 1]


def _packed(groups: Sequence[list[_Placed]], limit: int) -> list[list[_Placed]]:
    """Joins neighbouring groups up to a size. A larger one stays whole."""
    packs: list[list[_Placed]] = []
    size = 0
    for group in groups:
        nbytes = sum(placed.tensor.nbytes for placed in group)
        if not packs or size + nbytes > limit:
            packs.append([])
            size = 0
        packs[-1] += group
        size += nbytes
    return packs


def _relay_file(content: Sequence[_Placed]) -> File:
    tensors = tuple(replace(placed.tensor, name=relayed_name(*placed)) for placed in content)
    label = digest([tensor.name for tensor in tensors])[:16]
    return File(f"{label}.relay", tensors)


def _arrays_of(tensors: Iterable[Tensor]) -> set[str]:
    return set(arrays_read_by(tensors))


def _linked(arrays_of_items: Sequence[set[str]]) -> list[list[int]]:
    """Groups the positions of the items that have an array in common, directly or through other items."""
    users = defaultdict(list)
    for position, arrays in enumerate(arrays_of_items):
        for array in arrays:
            users[array].append(position)
    groups = []
    seen: set[int] = set()
    for first in range(len(arrays_of_items)):
        group, pending = [], [first]
        while pending:
            position = pending.pop()
            if position not in seen:
                seen.add(position)
                group.append(position)
                for array in arrays_of_items[position]:
                    pending += users.pop(array, [])
        if group:
            groups.append(sorted(group))
    return groups
