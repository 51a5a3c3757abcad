"""The hidden folder inside a destination in a bucket, where a run leaves what a rerun must know.

lease        says which run is writing the destination
NAME.claim   says that the destination's NAME is an unfinished run's, and so may be deleted
NAME.done    is the receipt for a weight file that has been uploaded
NAME         is a new weight file, which waits here while an earlier export is in its place
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from converters.errors import SourceError
from converters.output.entries import FileEntry
from converters.output.names import WORK_FOLDER
from converters.storage.bucket import InBucket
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
    def __init__(self, destination: InBucket) -> None:
        self.location = destination / WORK_FOLDER
        self.lease = self.location / _LEASE

    def claim(self, name: str) -> None:
        self._put(name + _CLAIM, b"")

    def claims(self) -> set[str]:
        return self._names_with(_CLAIM)

    def add_receipt(self, name: str, receipt: Receipt) -> None:
        self._put(name + _RECEIPT, receipt.encode())

    def receipts(self) -> dict[str, Receipt]:
        """By the name of the file. One that cannot be read is passed over, so its file is uploaded again."""
        receipts = {}
        for name in self._names_with(_RECEIPT):
            with suppress(SourceError):
                data = (self.location / (name + _RECEIPT)).read()
                with parsing(name):
                    receipts[name] = Receipt.decode(data)
        return receipts

    def try_copy_and_delete(self) -> None:
        """Raises if the service refuses either, which replacing an export needs."""
        client, probe = self.location.client, self.location / _PROBE
        client.copy(self.lease.key, probe.key)
        client.delete(probe.key)

    def clear(self) -> None:
        """Deletes everything but the lease."""
        for name in set(files_under(self.location)) - {_LEASE}:
            self.location.client.delete((self.location / name).key)

    def _put(self, name: str, data: bytes) -> None:
        self.location.client.put((self.location / name).key, data)

    def _names_with(self, suffix: str) -> set[str]:
        marked = {name.removesuffix(suffix) for name in files_under(self.location) if name.endswith(suffix)}
        return marked - {""}


def files_under(folder: InBucket) -> Iterator[str]:
    """The name of every object below a folder, relative to it."""
    for name, entry in folder.entries().items():
        if entry.is_folder:
            yield from (f"{name}/{below}" for below in files_under(folder / name))
        else:
            yield name
