"""Opens one Keras checkpoint, whichever files it consists of."""

from functools import partial
from typing import NamedTuple

from converters.errors import SourceError, UsageError
from converters.sources import zips
from converters.sources.base import Checkpoint, by_name, digest
from converters.sources.keras import hdf5, named_weights, numbered_weights, steps
from converters.sources.keras_models.config import SavedObject, parse_config
from converters.storage import Location
from converters.support.untrusted import json_object, parsing

_LONE_SHARD = (
    "{} is named like one shard of several, but no .weights.json lies beside it. If it is one, layers are missing."
)


class _Files(NamedTuple):
    weights: list[Location]
    config: Location | None = None
    shard_index: Location | None = None


def read_checkpoint(location: Location, average: bool) -> Checkpoint:
    files = _files(location)
    root = hdf5.read_tree(files.weights)
    if files.shard_index:
        _require_listed_groups(files.shard_index, root)
    if named_weights.has_names(root):
        listing = named_weights.list_arrays(root, location)
    elif numbered_weights.has_variables(root):
        listing = numbered_weights.list_arrays(root, _config(files.config))
    else:
        raise SourceError(
            f"{location} is an HDF5 file, but Keras did not write it. Read it with h5py, and save its arrays with "
            "numpy.savez under keys such as `dense/kernel`."
        )
    if average and listing.why_no_averages:
        raise UsageError(
            f"--ema cannot be used with {location}: {listing.why_no_averages}. Load the model in Keras, call "
            "`model.optimizer.finalize_variable_values(model.trainable_variables)`, and save it again. "
            "`fit` does that as it ends, so a model that was saved afterwards needs no --ema."
        )
    notices = listing.notices
    if steps.SHARD.fullmatch(location.name):
        notices += (_LONE_SHARD.format(location.name),)
    is_folder = not location.file()
    return Checkpoint(
        by_name(listing.arrays),
        partial(_fingerprint, location),
        folder=location if is_folder else location.parent,
        own_folder=location if is_folder else None,
        notices=notices,
    )


def _files(location: Location) -> _Files:
    location.refuse_pointer()
    if not location.file():
        return _Files([location / steps.WEIGHTS], location / steps.CONFIG)
    if zips.first_name(location) is not None:
        archive = zips.open_archive(location)
        return _Files([archive / steps.WEIGHTS], archive / steps.CONFIG)
    if steps.is_index(location):
        names = {name for shards in _weight_map(location).values() for name in shards}
        return _Files([location.parent / name for name in sorted(names)], shard_index=location)
    return _Files([location])


def _weight_map(index: Location) -> dict[str, list[str]]:
    """From each group of variables to the shards that hold it."""
    with parsing(index):
        listed = json_object(index.read())["weight_map"]
        return {
            group: [shards] if isinstance(shards, str) else list(map(str, shards)) for group, shards in listed.items()
        }


def _require_listed_groups(index: Location, root: hdf5.Group) -> None:
    present = {"/" + "/".join(dataset.path[:-1]) for dataset in root.all_datasets()}
    for group in _weight_map(index):
        if group not in present:
            raise SourceError(f"{index} lists {group}, which none of its shards holds. Copy the files of one save.")


def _config(file: Location | None) -> SavedObject | None:
    return parse_config(file.read(), file) if file else None


def _fingerprint(location: Location) -> str:
    """A file in a zip shows its CRC here, and any other the time at which it was written."""
    files = _files(location)
    return digest([file.file() for file in (*files.weights, files.config) if file])
