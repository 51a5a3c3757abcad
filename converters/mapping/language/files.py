"""Finds the files of a mapping: installed ones by name, a user's by path, and all that they extend."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path

from converters.errors import MappingError, reason
from converters.mapping.language import schema, yaml_file
from converters.mapping.language.yaml_file import Node, as_list
from converters.storage.base import stays_inside
from converters.support import limits, plugins
from converters.support.text import size_text

SUFFIXES = (".yaml", ".yml", ".json")
_PARTS = "parts/"

# An installed mapping's name, or the path of a user's file.
Reference = str | Path


@dataclass(frozen=True, eq=False)
class MappingFile:
    reference: Reference
    document: Node
    is_bundled: bool
    # Every file that it extends, directly or not.
    ancestors: frozenset[Reference]

    @property
    def is_part(self) -> bool:
        return _is_part(self.reference)

    def extends(self, other: "MappingFile") -> bool:
        return other.reference in self.ancestors


@cache
def _bundled() -> dict[str, Traversable]:
    folder = resources.files("converters.configs")
    parts = {_PARTS + name: file for name, file in _yaml_files(folder / "parts").items()}
    return _yaml_files(folder) | parts | _yaml_files(folder / "older_names")


@cache
def installed() -> dict[str, Traversable]:
    """The mappings and parts of this package and of its plugins. No plugin replaces a bundled one."""
    found: dict[str, Traversable] = {}
    for plugin in plugins.names("mappings"):
        found |= _yaml_files(resources.files(plugins.load("mappings", plugin)))
    return found | _bundled()


def _yaml_files(folder: Traversable) -> dict[str, Traversable]:
    return {file.name.removesuffix(".yaml"): file for file in folder.iterdir() if file.name.endswith(".yaml")}


def names() -> list[str]:
    """The installed mappings, without the parts, which are only for others to extend."""
    return sorted(name for name in installed() if not _is_part(name))


def _is_part(reference: Reference) -> bool:
    return isinstance(reference, str) and reference.startswith(("_", _PARTS))


def installed_file(name: str) -> Traversable:
    if name not in installed():
        raise MappingError(f"There is no mapping called {name!r}. Give a .yaml file, or one of: {', '.join(names())}.")
    return installed()[name]


def lineage(reference: Reference, inline: Node | None = None) -> list[MappingFile]:
    """A file and all that it extends, each once and after its own ancestors.

    `inline` is a mapping that stands within that file, as a component's does, and is taken in its place.
    """
    files: dict[Reference, MappingFile] = {}

    def add(reference: Reference, descendants: tuple[Reference, ...]) -> None:
        if reference in descendants or len(descendants) >= limits.NESTING:
            raise MappingError(f"{reference} extends itself, or its chain is too long. Remove an `extends`.")
        if reference in files:
            return
        document = inline if inline is not None and not descendants else _read(reference)
        ancestors: set[Reference] = set()
        for parent in _parents(reference, document):
            add(parent, (*descendants, reference))
            ancestors |= {parent, *files[parent].ancestors}
        files[reference] = MappingFile(reference, document, reference in _bundled(), frozenset(ancestors))

    add(reference, ())
    return list(files.values())


def lineage_of_component(file: MappingFile, component: Node) -> list[MappingFile]:
    """A name under `mapping` is short for a mapping that extends it and says no more."""
    given = component["mapping"]
    document = given if isinstance(given, Node) else component.holding([("extends", given)])
    return lineage(file.reference, document.updated(version=yaml_file.FORMAT_VERSION))


def _parents(reference: Reference, document: Node) -> Iterator[Reference]:
    for parent in as_list(document.get("extends", [])):
        if isinstance(reference, Path) and parent.endswith(SUFFIXES) and stays_inside(parent):
            yield reference.parent / parent
        elif parent in installed():
            yield parent
        else:
            raise MappingError(
                f"{document.place_of('extends')}: {parent!r} is neither a .yaml file within this mapping's folder, "
                f"nor one of: {', '.join(names())}."
            )


def _read(reference: Reference) -> Node:
    return _read_installed(reference) if isinstance(reference, str) else _read_own(reference)


@cache
def _read_installed(name: str) -> Node:
    # The tests check the bundled files, which spares every run the import of a validator.
    is_bundled = name in _bundled()
    document = yaml_file.parse(installed_file(name).read_bytes(), f"{name}.yaml", is_trusted=is_bundled)
    if not is_bundled:
        schema.validate(document)
    return document


def _read_own(path: Path) -> Node:
    try:
        with path.open("rb") as file:
            data = file.read(limits.SETTINGS_BYTES + 1)
    except (OSError, ValueError) as error:
        raise MappingError(f"Cannot read the mapping {path}: {reason(error)}.") from error
    if len(data) > limits.SETTINGS_BYTES:
        raise MappingError(f"{path} is larger than the limit of {size_text(limits.SETTINGS_BYTES)} for a mapping.")
    document = yaml_file.parse(data, str(path))
    schema.validate(document)
    return document
