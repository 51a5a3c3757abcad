"""The hidden folder inside a destination in a bucket, where a run leaves what a rerun must know.

lease        says which run is writing the destination
NAME.claim   says that the destination's NAME is an unfinished run's, and so may be deleted
NAME.done    is the receipt for a weight file that has been uploaded
NAME         is a new weight file, which waits here while an earlier export is in its place
parts/       holds the parts of the files that are being uploaded, on a service where parts are objects
"""

import json
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from converters.errors import OutputError, SourceError
from converters.output.entries import FileEntry
from converters.output.names import WORK_FOLDER
from converters.storage import Location
from converters.storage.bucket import InBucket
from converters.storage.client import Client
from converters.storage.service import Unsupported
from converters.support.text import size_text
from converters.support.untrusted import json_object, parsing

_CLAIM, _RECEIPT = ".claim", ".done"
_LEASE, _PROBE = "lease", "probe"


@dataclass(frozen=True)
class Receipt:
    # Tells one export from another.
    key: str
    # Whether the file waits in the work folder, rather than lying in the destination.
    is_waiting: bool
    # The uploaded object's, which shows whether it has been replaced since.
    version: str
    entry: FileEntry

    def encode(self) -> bytes:
        fields = {"key": self.key, "is_waiting": self.is_waiting, "version": self.version}
        return json.dumps(fields | {"entry": self.entry.as_json()}).encode()

    @classmethod
    def decode(cls, data: bytes) -> "Receipt":
        fields = json_object(data)
        entry = FileEntry.from_json(fields["entry"])
        return cls(str(fields["key"]), bool(fields["is_waiting"]), str(fields["version"]), entry)


class WorkFolder:
    def __init__(self, destination: InBucket, client: Client | None = None) -> None:
        self.location = destination / WORK_FOLDER
        self.lease = self.location / _LEASE
        self._client = client or destination.client
        self._parts = self.location / "parts"

    def upload(self, file: Path, place: InBucket) -> None:
        """Sends a file to a place in the destination or in this folder. Any machine may, without the lease."""
        self._client.upload(place.key, file, self._parts.prefix)

    def abandon_uploads(self) -> None:
        """Drops the parts that a killed run left here."""
        self._client.abandon_uploads(self.location.prefix, is_ours=lambda key: True)
        self._client.delete_all((self._parts / name).key for name in files_under(self._parts))

    def claim(self, name: str) -> None:
        self._put(name + _CLAIM, b"")

    def claims(self) -> set[str]:
        return self._names_with(_CLAIM)

    def add_receipt(self, name: str, receipt: Receipt) -> None:
        self._put(name + _RECEIPT, receipt.encode())

    def receipts(self) -> dict[str, Receipt]:
        """By the name of the file. One that is damaged is passed over, so its file is uploaded again."""
        names = list(self._names_with(_RECEIPT))
        texts = self.location.map(lambda name: (self.location / (name + _RECEIPT)).read(), names)
        receipts = {}
        for name, text in zip(names, texts, strict=True):
            with suppress(SourceError), parsing(name):
                receipts[name] = Receipt.decode(text)
        return receipts

    def require_copying(self, size: int) -> None:
        """Raises unless the service can copy and delete a file of this size, as replacing an export does."""
        original, copy = (self.location / f"{_PROBE}-{uuid.uuid4().hex}" for _ in range(2))
        self._client.put(original.key, b"?")
        if not self._client.is_copied_in_parts(size):
            self._client.copy(original.key, copy.key, size=1)
        else:
            try:
                self._client.copy_in_parts(original.key, copy.key, size=1)
            except Unsupported as error:
                raise OutputError(
                    f"{self.location.parent} cannot be replaced, as its service copies no file of {size_text(size)}: "
                    f"{error}. Give a --max-shard-size of 5GB or less, or choose a new folder."
                ) from error
        self._client.delete_all([original.key, copy.key])

    def clear(self) -> None:
        """Deletes everything but the lease."""
        self._client.abandon_uploads(self.location.prefix, is_ours=lambda key: True)
        self._client.delete_all((self.location / name).key for name in files_under(self.location) if name != _LEASE)

    def _put(self, name: str, data: bytes) -> None:
        self._client.put((self.location / name).key, data)

    def _names_with(self, suffix: str) -> set[str]:
        marked = {name.removesuffix(suffix) for name in files_under(self.location) if name.endswith(suffix)}
        return marked - {""}


def files_under(folder: Location) -> Iterator[str]:
    """The name of every file below a folder, relative to it."""
    for name, entry in folder.entries().items():
        if entry.is_folder:
            yield from (f"{name}/{below}" for below in files_under(folder / name))
        else:
            yield name
