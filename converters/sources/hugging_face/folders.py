"""Which files of a Hugging Face folder hold the weights, and what a folder without them is instead."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from converters.errors import SourceError, UsageError
from converters.sources.base import Array, by_name, digest
from converters.sources.hugging_face.files import read_file
from converters.storage import Location
from converters.support.text import some_names
from converters.support.untrusted import json_object, parsing

SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"
ADAPTER_CONFIG = "adapter_config.json"


class _Lookalike(NamedTuple):
    # Patterns of file names, any of which shows it.
    files: tuple[str, ...]
    advice: str


_LOOKALIKES = (
    _Lookalike(
        (ADAPTER_CONFIG,),
        "It is a PEFT adapter, which holds no model. Give its base, or a folder saved after PEFT's merge_and_unload.",
    ),
    _Lookalike(
        ("shard-*-model-*.safetensors", "model-rank-*.safetensors", "pytorch_model-rank-*.bin"),
        "It is split for tensor parallelism, and ranks are not joined again. Give an unsplit model, or its source.",
    ),
    _Lookalike(
        ("model-*-of-*.safetensors",),
        f"It has a model's shards, but not their {INDEX}. Copy or download the folder again.",
    ),
    _Lookalike(
        ("pytorch_model*.bin",),
        "It is a PyTorch model already, but its .bin files are pickles, which can run code and are never opened. "
        "If you trust it, load it with transformers and call save_pretrained, which writes safetensors.",
    ),
)


def has_weights(folder: Location) -> bool:
    return bool((folder / SINGLE).file() or (folder / INDEX).file())


def advice_for(names: Collection[str]) -> str | None:
    """What a folder with these files is, if it only looks like a model that can be read, and the way out."""
    for lookalike in _LOOKALIKES:
        if any(fnmatchcase(name, pattern) for name in names for pattern in lookalike.files):
            return lookalike.advice
    return None


def read_folder(folder: Location) -> dict[str, Array]:
    """The model's tensors, from the headers alone."""
    if not has_weights(folder):
        raise _no_weights(folder)
    if (folder / SINGLE).file():
        return by_name(read_file(folder / SINGLE))
    index = _read_index(folder)
    names = sorted(set(index.values()))
    shards = dict(zip(names, folder.map(read_file, [folder / name for name in names]), strict=True))
    if problems := list(_disagreements(index, shards)):
        raise SourceError(f"{folder / INDEX} does not fit its shards. Copy or download the folder again.", problems)
    return by_name(array for arrays in shards.values() for array in arrays)


def weight_files(folder: Location) -> list[str]:
    """The names of the files with the weights. As in transformers, a single file wins over an index."""
    if (folder / SINGLE).file():
        return [SINGLE]
    return sorted(set(_read_index(folder).values()))


def fingerprint(folder: Location) -> str:
    """From the size and the time or tag of each file with weights."""
    names = weight_files(folder)
    entries = folder.map(lambda name: (folder / name).file(), names)
    return digest([(name, entry and (entry.size, entry.version)) for name, entry in zip(names, entries, strict=True)])


def _no_weights(folder: Location) -> SourceError | UsageError:
    entries = folder.entries()
    if not entries:
        return SourceError(f"{folder} is no folder. Give a Hugging Face model's folder.")
    advice = advice_for(entries) or "Give an unsplit model saved as safetensors."
    return UsageError(f"{folder} has neither {SINGLE} nor its index. {advice}")


def _read_index(folder: Location) -> dict[str, str]:
    """From each tensor's name to its file's, which lies inside the folder."""
    file = folder / INDEX
    with parsing(file):
        weight_map = json_object(file.read(), unique_keys=True)["weight_map"]
        index = {tensor: str(shard) for tensor, shard in weight_map.items()}
    for shard in set(index.values()):
        folder.require_inside(shard)
    return index


def _disagreements(index: Mapping[str, str], shards: Mapping[str, Sequence[Array]]) -> Iterator[str]:
    """Shards of two saves may be mixed, or the index may be stale."""
    listed: dict[str, set[str]] = {shard: set() for shard in shards}
    for tensor, shard in index.items():
        listed[shard].add(tensor)
    for shard, arrays in shards.items():
        stored = {array.name for array in arrays}
        if missing := listed[shard] - stored:
            yield f"{shard} lacks {some_names(sorted(missing))}"
        if unlisted := stored - listed[shard]:
            yield f"{shard} holds {some_names(sorted(unlisted))}, which the index does not list there"
