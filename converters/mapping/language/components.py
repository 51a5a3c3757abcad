"""Puts the mapping of each component in the place of its name, so that the merged document stands alone."""

from collections.abc import Sequence
from itertools import islice

from converters.errors import MappingError
from converters.mapping.language import files
from converters.mapping.language.files import MappingFile
from converters.mapping.language.merging import merge
from converters.mapping.language.misspellings import misspellings
from converters.mapping.language.yaml_file import Node

_MOST_COMPONENTS = 32
# Each takes a search through all the names that it might have meant.
_MOST_MISSPELLINGS = 30


class Assembly:
    """Merges one mapping and all its components, at any depth."""

    def __init__(self) -> None:
        # The documents that are not bundled, and what they say in vain.
        self.own_documents: list[Node] = []
        self.notices: list[str] = []
        self._components = 0

    def merged(self, lineage: Sequence[MappingFile]) -> Node:
        """Takes the files with the oldest ancestor first."""
        document = merge(lineage)
        self.own_documents += [file.document for file in lineage if not file.is_bundled]
        self.notices += islice(misspellings(lineage, document), _MOST_MISSPELLINGS)
        components = Node()
        for file in lineage:
            for name, entry in file.document.child("components").items():
                if entry is None:
                    components.pop(name, None)
                else:
                    components[name] = entry.holding((components.child(name) | self._filled_in(entry, file)).items())
        if components:
            document["components"] = components
        return document

    def _filled_in(self, entry: Node, file: MappingFile) -> Node:
        if "mapping" not in entry:
            return entry
        self._components += 1
        if self._components > _MOST_COMPONENTS:
            raise MappingError(
                f"{entry.where}: a mapping is its own component, or has more than the limit of {_MOST_COMPONENTS}. "
                "Remove a component."
            )
        return entry.updated(mapping=self.merged(files.lineage_of_component(file, entry)))
