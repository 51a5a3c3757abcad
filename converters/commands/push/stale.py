"""Finds what an earlier export left in a repository. A loader could take it in place of the new files."""

import re
from collections.abc import Set
from typing import NamedTuple

from converters.commands.push.contents import is_document
from converters.commands.push.kinds import Kind, kind_of
from converters.errors import SourceError
from converters.output import manifest
from converters.output.manifest import Manifest
from converters.support.text import some_names
from converters.support.untrusted import json_object, parsing

_SHARD = r"(-\d+-of-\d+)?"
_MODEL = re.compile(rf"(model{_SHARD}\.safetensors|pytorch_model{_SHARD}\.bin)(\.index\.json)?")
_RANK = re.compile(r"(shard-\d+-model-\d+-of-\d+|model-rank-\d+-part-\d+)\.safetensors")
_ADAPTER = re.compile(rf"adapter_model{_SHARD}\.(safetensors|bin)(\.index\.json)?|adapter_config\.json")
_GGUF = re.compile(rf"model{_SHARD}\.gguf")
# What the loaders of each kind would take. transformers applies any adapter that it finds beside a model.
_RIVALS = {
    Kind.WHOLE: (_MODEL, _RANK, _ADAPTER),
    Kind.SPLIT: (_MODEL, _RANK, _ADAPTER),
    Kind.ADAPTER: (_ADAPTER,),
    Kind.GGUF: (_GGUF,),
}
_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".gguf", ".pt", ".pth", ".h5", ".msgpack", ".onnx")


class Stale(NamedTuple):
    names: list[str]
    notices: list[str]


def find(export: Manifest, present: Set[str], earlier_manifest: bytes | None) -> Stale:
    """Those of a repository's files that must go when this export comes. Only such files can be deleted."""
    notices = []
    patterns = _RIVALS[kind_of(export)]
    listed = _listed_in(earlier_manifest) if earlier_manifest else set()
    if manifest.NAME in present and not listed:
        notices.append(f"The repository's {manifest.NAME} cannot be read, so stale files are known by name alone.")
        patterns = (_MODEL, _RANK, _ADAPTER, _GGUF)

    others = {name for name in present - export.names if not _is_protected(name)}
    stale = {name for name in others if name in listed or any(pattern.fullmatch(name) for pattern in patterns)}
    other_weights = sorted(name for name in others - stale if "/" not in name and name.endswith(_WEIGHT_SUFFIXES))
    if other_weights:
        notices.append(
            f"The repository keeps other weights, which no earlier export lists: {some_names(other_weights)}. "
            "If they are outdated, delete them, since a loader may take them."
        )
    return Stale(sorted(stale), notices)


def _listed_in(manifest_text: bytes) -> set[str]:
    """The files of an earlier export, or none if its manifest is damaged. Any release may have written it."""
    try:
        with parsing(manifest.NAME, ""):
            files = json_object(manifest_text)["files"]
            has_sums = any(fields.get("sha256") for fields in files.values())
    except SourceError:
        return set()
    return {*files, manifest.SUMS} if has_sums else set(files)


def _is_protected(name: str) -> bool:
    """Whether a file stays whatever a manifest says, as README.md and .gitattributes do."""
    return is_document(name) or name.startswith(".")
