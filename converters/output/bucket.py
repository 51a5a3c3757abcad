"""A destination in a bucket. Each file is built on the local disk, uploaded when it is full, and deleted.

Buckets have no rename, so the files that make a folder loadable go last. An earlier export stays whole until all new
weights have been uploaded beside it; the service then copies them into place.
"""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from converters.errors import ConversionError, OutputError, reason
from converters.output import names
from converters.output.base import Contents, Kept, Resumption, writing
from converters.output.entries import FileEntry
from converters.output.lease import Lease
from converters.output.staging import Staging
from converters.output.uploads import Uploads
from converters.output.work_folder import Receipt, WorkFolder
from converters.sources.orbax.folders import COMMIT_FILE
from converters.storage.bucket import InBucket
from converters.storage.client import SMALL_REQUESTS_AT_ONCE, TIDYING_SECONDS
from converters.storage.tasks import in_parallel
from converters.support import stopping

# Files that describe the weights, such as a config and an index, or that say that they are whole.
_DESCRIPTIONS = (".json", COMMIT_FILE)
# After an error there is less hurry than after a signal, but the error must not wait for an outage to end.
_TIDYING_SECONDS_AFTER_ERROR = 30


class Bucket:
    """`Destination` says what each public method does."""

    def __init__(self, location: InBucket, scratch: Path | None, contents: Contents) -> None:
        self.location = location
        self._contents = contents
        with writing(location):
            # Shows at once whether the service can be reached.
            location.client.list(location.prefix)
        self._lease = Lease(WorkFolder(location).lease, location)
        # A write that has waited out an outage must not land in the export of a run that took over meanwhile.
        self._client = location.client.guarded(self._lease.confirm_if_in_doubt)
        self._work = WorkFolder(location, self._client)
        self._scratch = Staging(_scratch_path(location, scratch))
        self.folder = self._scratch.new
        self._uploads = Uploads(contents.uploads_at_once)
        self._key = ""
        # Whether something is in the destination, so that new weights must wait in the work folder.
        self._is_occupied = False
        # Where each uploaded weight file lies.
        self._uploaded: dict[str, InBucket] = {}
        self._sizes: dict[str, int] = {}
        self._undoes_work_on_failure = False

    def __str__(self) -> str:
        return str(self.location)

    @contextmanager
    def held(self, wait: bool) -> Iterator[None]:
        with writing(self):
            try:
                self._lease.acquire(wait)
                # The inner `writing` keeps a failure of the service from being blamed on the scratch folder.
                with self._scratch.held(wait), self._uploading(), writing(self):
                    self._scratch.begin()
                    yield
            except BaseException as error:
                with stopping.after(_TIDYING_SECONDS_AFTER_ERROR if isinstance(error, Exception) else TIDYING_SECONDS):
                    self._leave()
                raise
            self._leave()

    @contextmanager
    def _uploading(self) -> Iterator[None]:
        """Ends all uploads on leaving. After an error they may first finish, as their files are finished work too."""
        with closing(self._uploads):
            try:
                yield
            except Exception:
                with suppress(OSError, ConversionError):
                    self.flush()
                raise

    def _leave(self) -> None:
        try:
            if self._undoes_work_on_failure:
                with suppress(OSError, ConversionError):
                    self._remove_claimed(keep=())
                    self._work.clear()
        finally:
            self._lease.release()

    def discard(self) -> None:
        self._uploads.close()
        self._undoes_work_on_failure = True

    def kept(self) -> Kept | None:
        if self._undoes_work_on_failure or not self._sizes:
            return None
        return Kept(self.location, len(self._sizes), sum(self._sizes.values()))

    def contents(self, expected: Collection[str]) -> set[str]:
        claimed = self._claimed()
        present = names.listing(self.location, [*expected, *claimed])
        return present.keys() - claimed - {f"{names.WORK_FOLDER}/"}

    def _claimed(self) -> set[str]:
        """Names of the files that an unfinished run left. None if the manifest is there, since it is written last."""
        if any((self.location / name).file() for name in self._contents.manifests):
            return set()
        return self._work.claims()

    def _remove_claimed(self, keep: Collection[str]) -> None:
        self._lease.confirm()
        if claimed := self._claimed():
            self._abandon_uploads(claimed)
            self._delete(claimed.difference(keep))

    def _abandon_uploads(self, files: Collection[str]) -> None:
        """Drops the parts left by a killed run, or by a request to begin an upload that was sent twice."""
        keys = {(self.location / name).key for name in files}
        self._client.abandon_uploads(self.location.prefix, is_ours=lambda key: key in keys)

    def _delete(self, files: Collection[str]) -> None:
        """The manifest, then descriptions such as the config, then the rest: what is left never looks loadable."""
        manifests = {name for name in files if name in self._contents.manifests}
        descriptions = {name for name in files if name.endswith(_DESCRIPTIONS)} - manifests
        for group in (manifests, descriptions, set(files) - manifests - descriptions):
            self._client.delete_all((self.location / name).key for name in group)

    def resume(self, key: str) -> Resumption:
        self._key = key
        self._is_occupied = bool(self.contents(expected=()))
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(mode=0o700)
        self._work.abandon_uploads()

        receipts = self._work.receipts()
        are_valid = self.location.map(lambda name: self._is_valid(name, receipts[name]), receipts)
        valid = {name: receipts[name] for name, is_valid in zip(receipts, are_valid, strict=True) if is_valid}
        self._uploaded = {name: self._place(name, receipt.is_waiting) for name, receipt in valid.items()}
        self._sizes = {name: receipt.entry.size for name, receipt in valid.items()}
        self._undoes_work_on_failure = not valid
        self._remove_claimed(keep=[name for name, receipt in valid.items() if not receipt.is_waiting])
        if self._is_occupied:
            # A service that refuses must do so before any work is done.
            self._work.require_copying(size=1)
        of_other_exports = [receipt for receipt in receipts.values() if receipt.key != key]
        return Resumption({name: receipt.entry for name, receipt in valid.items()}, len(of_other_exports))

    def _is_valid(self, name: str, receipt: Receipt) -> bool:
        """Whether a receipt is this export's, and its object is still the one that was uploaded."""
        if receipt.key != self._key:
            return False
        stored = self._place(name, receipt.is_waiting).file()
        return stored is not None and stored.version == receipt.version

    def _place(self, name: str, is_waiting: bool) -> InBucket:
        folder = self._work.location if is_waiting else self.location
        return folder / name

    def make_room(self) -> None:
        self._uploads.wait_until_at_most(self._contents.uploads_at_once - 1)

    def stop(self) -> None:
        self._uploads.stop()

    def finished(self, name: str, entry: FileEntry) -> None:
        self._uploads.add(partial(self._upload, name, entry))

    def flush(self) -> None:
        self._uploads.wait_until_at_most(0)

    def _upload(self, name: str, entry: FileEntry) -> None:
        """Moves one weight file from the local disk to the bucket, and leaves a receipt."""
        self._work.upload(self.folder / name, self.place_for(name))
        self.arrived(name, entry)
        (self.folder / name).unlink()

    def place_for(self, name: str) -> InBucket:
        if name in self._uploaded:
            return self._uploaded[name]
        self._lease.confirm()
        if not self._is_occupied:
            self._work.claim(name)
        return self._place(name, is_waiting=self._is_occupied)

    def arrived(self, name: str, entry: FileEntry) -> None:
        place = self._place(name, is_waiting=self._is_occupied)
        stored = self._client.stat(place.key)
        if stored is None or stored.size != entry.size:
            raise OutputError(f"{place} did not arrive whole. Run the export again.")
        if self._is_occupied and self._client.is_copied_in_parts(entry.size):
            self._work.require_copying(entry.size)
        self._work.add_receipt(name, Receipt(self._key, self._is_occupied, stored.version, entry))
        self._uploaded[name] = place
        self._sizes[name] = entry.size
        self._undoes_work_on_failure = False

    def drop(self, name: str) -> None:
        self._lease.confirm()
        self._client.delete(self._uploaded.pop(name).key)
        del self._sizes[name]

    def publish(self, weights: Sequence[str], small_files: Mapping[str, bytes], earlier: Collection[str]) -> None:
        self._lease.confirm()
        unclaimed = {*earlier, *weights, *small_files} - self._work.claims()
        in_parallel(self._work.claim, unclaimed, SMALL_REQUESTS_AT_ONCE)
        if earlier:
            # From here on a rerun can only go forwards, so a failure keeps the uploads for it.
            self._undoes_work_on_failure = False
        try:
            self._replace(earlier, weights, small_files)
        except OSError as error:
            if not earlier:
                raise
            if not self._contents.is_resumed:
                raise OutputError(
                    f"Cannot finish {self}: {reason(error)}. What was there may be gone. Run the command again."
                ) from error
            raise OutputError(
                f"Cannot finish {self}: {reason(error)}. An earlier export there may no longer be whole. "
                "The new weights are uploaded, and the same command puts them in place."
            ) from error
        self._undoes_work_on_failure = False
        self._sizes.clear()
        # The export is whole, whether or not this works.
        with suppress(OSError, ConversionError):
            self._work.clear()
            self._abandon_uploads(weights)

    def _replace(self, earlier: Collection[str], weights: Sequence[str], small_files: Mapping[str, bytes]) -> None:
        # A run that was stopped just after publishing leaves receipts for the earlier export's own files.
        in_place = {name for name in weights if self._uploaded[name] == self.location / name}
        self._delete(set(earlier) - in_place)
        in_parallel(self._put_in_place, weights, SMALL_REQUESTS_AT_ONCE)
        for name, data in small_files.items():
            self._client.put((self.location / name).key, data)

    def _put_in_place(self, name: str) -> None:
        uploaded, final = self._uploaded[name], self.location / name
        if uploaded != final:
            self._client.copy(uploaded.key, final.key, self._sizes[name])


def _scratch_path(location: InBucket, scratch: Path | None) -> Path:
    """A local path that is always the same for one destination, so that a rerun clears what a killed run left."""
    digest = hashlib.sha256(str(location).encode()).hexdigest()[:16]
    return Path(scratch or tempfile.gettempdir(), f"{os.getuid()}-{digest}")
