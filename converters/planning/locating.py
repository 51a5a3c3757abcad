"""From a user's text to the place of a source: a path, a bucket's URL, or a model on the Hub."""

import difflib
import glob
import os
import re

from converters.errors import SourceError, UsageError
from converters.output import manifest
from converters.planning import hub, model_files
from converters.sources.hugging_face import HuggingFace, folders
from converters.storage import Location, PathLike, locate

# A step's number, or the name of a checkpoint's file.
_PATH_ENDING = re.compile(r"/[0-9]+$|\.(safetensors|bin|pt|pth|npz|h5|hdf5|keras|msgpack|index|ckpt)(-[0-9]+)?$")
# How alike two names must be for one to count as a misspelling of the other.
_MISSPELT = 0.8


def locate_source(src: PathLike, command: str | None = None, is_quiet: bool = True) -> Location:
    """Where a source lies. For a Hub ID that is the Hub's cache, into which the model is downloaded first.

    A command for one format, such as tf2hf, takes no Hub ID. Nor is a `Path` ever one.
    """
    location = locate(src)
    if command not in (None, HuggingFace.command) or not isinstance(src, str) or not is_a_hub_id(src):
        return location
    try:
        return _download(src, is_quiet)
    except UsageError as error:  # Without the Hub's client, this is still a source that is missing.
        raise SourceError(str(error)) from error


def is_a_hub_id(name: str) -> bool:
    """Stricter than for --config, since a checkpoint's path more often looks like an ID."""
    repository, _, revision = name.partition("@")
    owner, slash, _ = repository.partition("/")
    if not slash or not hub.may_be_an_id(name):
        return False
    if revision:
        return True
    is_misspelt_folder = difflib.get_close_matches(owner, filter(os.path.isdir, os.listdir()), cutoff=_MISSPELT)
    return not is_misspelt_folder and not _PATH_ENDING.search(repository)


def _download(model_id: str, is_quiet: bool) -> Location:
    """Repositories often hold the weights in several formats, so only the shards that the index names are fetched."""
    patterns = [*model_files.OF_A_MODEL, folders.SINGLE, folders.INDEX, folders.ADAPTER_CONFIG, manifest.NAME]
    folder = hub.download(model_id, patterns, is_quiet)
    if not folders.has_weights(folder):
        advice = folders.advice_for(folder.entries()) or "Pickled .bin files can run code, and are never opened."
        raise SourceError(f"{model_id} on the Hub has neither {folders.SINGLE} nor its index. {advice}")
    missing = [name for name in folders.weight_files(folder) if not (folder / name).file()]
    if missing:
        # The folder is named after its commit. A branch may have moved on since the index was fetched.
        repository = model_id.partition("@")[0]
        hub.download(f"{repository}@{folder.name}", [glob.escape(name) for name in missing], is_quiet)
    return folder
