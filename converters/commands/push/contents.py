"""Which files of a folder are pushed: the export's own, and the documents that a user put beside them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from converters.commands.push import card
from converters.errors import UsageError, VerificationError
from converters.output import manifest, names
from converters.output.manifest import Manifest
from converters.storage import Entry, Local
from converters.support.text import some

# Such as LICENSE-MIT or README_de.md, but no editor's backup.
_DOCUMENT = re.compile(
    r"(README|LICEN[CS]E|COPYING|NOTICE|USE_POLICY)([-_][a-z0-9-]+(\.\d+)*)?(\.md|\.txt|\.rst)?", re.IGNORECASE
)


def is_document(name: str) -> bool:
    return bool(_DOCUMENT.fullmatch(name))


@dataclass(frozen=True)
class Contents:
    folder: Local
    export: Manifest
    # The files to push, as they were before they were verified.
    entries: Mapping[str, Entry]
    left_out: tuple[str, ...]

    @classmethod
    def of(cls, folder: Local) -> Self:
        export = manifest.read(folder)
        own_names = export.names
        present = names.listing(folder, own_names)
        entries = {name: present[name] for name in sorted(present) if name in own_names or is_document(name)}
        if card.NAME in entries:
            _require_text(folder / card.NAME)
        return cls(folder, export, entries, left_out=tuple(sorted(present.keys() - entries.keys())))

    @property
    def sizes(self) -> dict[str, int]:
        return {name: entry.size for name, entry in self.entries.items()}

    @property
    def paths(self) -> dict[str, Path]:
        return {name: (self.folder / name).path for name in self.entries}

    @property
    def notices(self) -> list[str]:
        if not self.left_out:
            return []
        return [f"Not pushed, as no part of the export: {some(self.left_out)}. `hf upload` adds any other file."]

    def require_unchanged(self) -> None:
        """Refuses files that were written since they were verified, as by an export with --overwrite."""
        changed = [name for name, entry in self.entries.items() if (self.folder / name).file() != entry]
        if changed:
            raise VerificationError(
                f"{some(changed)} in {self.folder} changed during the push, so nothing was committed. "
                "Push again once the folder is at rest."
            )


def _require_text(file: Local) -> None:
    try:
        file.read().decode()
    except UnicodeDecodeError as error:
        raise UsageError(f"{file} is not UTF-8, as the Hub needs a model card to be. Save it as UTF-8.") from error
