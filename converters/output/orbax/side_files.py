"""The small files by which Orbax knows a folder of zarr arrays as a finished checkpoint."""

import json
import time
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Any

from converters.sources.orbax.folders import COMMIT_FILE, COMMIT_RECORD
from converters.support.version import VERSION

# Stands in the commit record, so that --overwrite can tell our checkpoint from a trainer's.
MARK = {"written_by": "ckpt-convert"}
_HANDLER = "orbax.checkpoint._src.handlers.standard_checkpoint_handler.StandardCheckpointHandler"
_DICTIONARY_KEY = 2


def step_folder(tree: PurePosixPath) -> PurePosixPath:
    """Where the commit is recorded. A tree in a numbered folder, such as 0/items, is one item of that step."""
    return tree.parent if tree.parent.name.isdecimal() else tree


def commit_files(tree: PurePosixPath) -> dict[str, bytes]:
    """The files that say that a checkpoint is whole, by name, in the order in which they must appear."""
    step = step_folder(tree)
    handlers = _HANDLER if step == tree else {tree.name: _HANDLER}
    files = {
        step / COMMIT_RECORD: json.dumps(_commit_record(handlers)),
        tree / COMMIT_FILE: "",
        step / COMMIT_FILE: "",
    }
    return {str(name): text.encode() for name, text in files.items()}


def tree_metadata(array_names: Iterable[str]) -> bytes:
    """The list of the arrays. The tree has one level for each dot in a name."""
    leaves = {}
    for name in array_names:
        keys = tuple(name.split("."))
        leaves[str(keys)] = {
            "key_metadata": [{"key": key, "key_type": _DICTIONARY_KEY} for key in keys],
            "value_metadata": {"value_type": "np.ndarray", "skip_deserialize": False},
        }
    metadata = {
        "tree_metadata": leaves,
        "use_ocdbt": False,
        "use_zarr3": True,
        # With this, Orbax takes a lost file for an error and not for zeros.
        "store_array_data_equal_to_fill_value": True,
        "custom_metadata": None,
    }
    return json.dumps(metadata).encode()


def _commit_record(handlers: str | dict[str, str]) -> dict[str, Any]:
    now = time.time_ns()
    return {
        "item_handlers": handlers,
        "metrics": {},
        "performance_metrics": {},
        "init_timestamp_nsecs": now,
        "commit_timestamp_nsecs": now,
        "custom_metadata": MARK | {"version": VERSION},
    }
