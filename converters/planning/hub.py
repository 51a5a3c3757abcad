"""Tells a Hub model's ID from a path, and fetches files into the Hub's cache."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from converters.errors import SourceError, reason
from converters.storage import Location, locate
from converters.support import plugins

# A branch, a tag or a commit may follow, as in org/model@v2 or org/model@refs/pr/7.
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@\w[\w.-]*(/\w[\w.-]*)*)?")


def may_be_an_id(name: str) -> bool:
    """False for what is more likely a mistyped path, so that it is not sent to the Hub."""
    first_folder = name.partition("/")[0]
    if name.endswith(".json") or os.path.exists(first_folder):
        return False
    return bool(_HUB_ID.fullmatch(name))


def download(model_id: str, patterns: Sequence[str], is_quiet: bool = True) -> Location:
    """Fetches those of a model's files that match a pattern, and gives the folder that holds them."""
    plugins.require("huggingface_hub.utils", "hub", f"No file or folder is called {model_id}, and a Hub ID")
    from huggingface_hub import snapshot_download

    repository, _, revision = model_id.partition("@")
    try:
        with progress_bars(not is_quiet):
            return locate(snapshot_download(repository, revision=revision or None, allow_patterns=list(patterns)))
    except Exception as error:  # its own errors, and those of its HTTP client
        raise SourceError(
            f"{model_id} is no file or folder, and the Hub does not give it ({reason(error).splitlines()[0]}). "
            "Check the name; a gated model needs `hf auth login`."
        ) from error


@contextmanager
def progress_bars(are_wanted: bool) -> Iterator[None]:
    """Hides the bars of the Hub's client meanwhile, unless they are wanted."""
    utilities = plugins.require("huggingface_hub.utils", "hub", "The Hub")
    hides_bars = not are_wanted and not utilities.are_progress_bars_disabled()
    if hides_bars:
        utilities.disable_progress_bars()
    try:
        yield
    finally:
        if hides_bars:
            utilities.enable_progress_bars()
