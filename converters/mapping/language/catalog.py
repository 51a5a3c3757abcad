"""Loads a mapping by its name, by its path, or from the copy in a manifest."""

import json
import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from converters.errors import MappingError
from converters.mapping.language import files, mirroring, schema, shortlist, yaml_file
from converters.mapping.language.compiler import compile_spec
from converters.mapping.language.components import Assembly
from converters.mapping.language.digest import digest
from converters.mapping.language.files import Reference, names
from converters.mapping.language.merging import merge
from converters.mapping.language.spec import Provenance, Spec
from converters.support.text import without_numbers

__all__ = ["families_for", "families_of", "for_hugging_face", "load", "names", "recorded", "resolved_text", "text"]

# In front of a model_type, this names the mapping for its Hugging Face folders.
_MIRROR = "hugging-face:"
_READING_ORDER = (
    "version",
    "description",
    "sizes",
    "words",
    "numbering",
    "stacks",
    "rules",
    "adjust",
    "constants",
    "ties",
    "optional",
    "config",
)


def load(mapping: str | os.PathLike[str]) -> Spec:
    reference = _reference(mapping)
    return _load_installed(reference) if isinstance(reference, str) else _load(reference, reference.name)


def families_for(array_names: Iterable[str]) -> list[Spec]:
    """The families that take part in detection, less some that have no rule for any of these arrays."""
    words = shortlist.words_in(set(map(without_numbers, array_names)))
    specs = (_load_installed(name) for name in names() if shortlist.may_take_any(name, words))
    return [spec for spec in specs if spec.is_detectable]


def families_of(mapping: str | os.PathLike[str]) -> list[str]:
    """The installed mappings among a mapping itself and those that it extends."""
    reference = _reference(mapping)
    if isinstance(reference, str) and reference.startswith(_MIRROR):
        return [reference]
    lineage = {file.reference for file in files.lineage(reference)}
    return [name for name in names() if name in lineage]


def _reference(mapping: str | os.PathLike[str]) -> Reference:
    """An installed mapping's name, or the path of a user's file."""
    given = os.fspath(mapping)
    looks_like_file = given.lower().endswith(files.SUFFIXES) or os.sep in given or os.path.isfile(given)
    if given in files.installed() or not looks_like_file:
        return given
    return Path(os.path.expanduser(given))


@cache
def _load_installed(name: str) -> Spec:
    if not name.startswith(_MIRROR):
        return _load(name, name)
    if spec := for_hugging_face(name.removeprefix(_MIRROR)):
        return spec
    raise MappingError(f"There is no mapping {name!r}: no family can check that model_type. Leave out --mapping.")


@cache
def for_hugging_face(model_type: str) -> Spec | None:
    """The mapping for Hugging Face folders of a model_type, derived from the first family that writes them."""
    additions = merge(files.lineage(mirroring.ADDITIONS_PART))
    for name in names():
        is_mirrored = mirroring.MIRRORED_PART in files.lineage(name)[-1].ancestors
        is_shortlisted = is_mirrored and shortlist.may_write(name, model_type)
        if not is_shortlisted or _load_installed(name).config.model_type != model_type:
            continue
        if document := mirroring.mirror(_load_installed(name), additions):
            return compile_spec(document, Provenance(_MIRROR + model_type, is_installed=True, own_digest=digest()))
    return None


def _load(reference: Reference, name: str) -> Spec:
    assembly = Assembly()
    merged = assembly.merged(files.lineage(reference))
    own_digest = digest(*assembly.own_documents)
    return compile_spec(merged, Provenance(name, isinstance(reference, str), own_digest, tuple(assembly.notices)))


def recorded(name: str, content: object) -> Spec:
    """The installed mapping that a manifest names, or the copy of a user's own that it keeps."""
    if content is None:
        return _load_installed(name)
    merged = yaml_file.parse(json.dumps(content, ensure_ascii=False).encode(), f"the manifest's copy of {name}")
    schema.validate(merged)
    return compile_spec(merged, Provenance(name, is_installed=False, own_digest=digest(merged)))


def text(mapping: str | os.PathLike[str]) -> str:
    """A mapping's file as it is written."""
    reference = _reference(mapping)
    if isinstance(reference, str) and reference.startswith(_MIRROR):
        return resolved_text(reference)
    if isinstance(reference, str):
        return files.installed_file(reference).read_text(encoding="utf-8")
    files.lineage(reference)  # Refuses a file that is absent, too large or no mapping.
    return reference.read_text(encoding="utf-8-sig", errors="replace")


def resolved_text(mapping: str | os.PathLike[str]) -> str:
    """A mapping merged with all that it extends, as one file that means the same."""
    spec = load(mapping)
    document = {key: spec.resolved[key] for key in _READING_ORDER if key in spec.resolved} | dict(spec.resolved)
    if spec.description:
        document["description"] = spec.description
    return yaml_file.as_text(document)
