"""Hugging Face folders, whose weights lie in one safetensors file or in several with an index."""

from functools import partial

from converters.errors import UsageError
from converters.sources.base import Checkpoint, Run, Step
from converters.sources.hugging_face.folders import ADAPTER_CONFIG, fingerprint, has_weights, read_folder
from converters.storage import Location

__all__ = ["MAPPING", "HuggingFace", "read_folder"]

# The mapping that takes any model's tensors under their own names.
MAPPING = "hugging-face"


class HuggingFace:
    command = "export"
    generic_mapping = MAPPING

    def find(self, location: Location) -> Run | None:
        if not has_weights(location):
            return None
        # Without links, so that the step has one name however the folder is reached.
        step = Step(location.resolved().name, None, partial(_open, location))
        return Run([step], latest=step)


def _open(folder: Location, item: str | None, average: bool) -> Checkpoint:
    if item is not None:
        raise UsageError(f"{folder} is a single model, with no item {item}. Leave out --item.")
    if average:
        raise UsageError(f"{folder} is a Hugging Face model, which has no moving averages. Leave out --ema.")
    notices = []
    if (folder / ADAPTER_CONFIG).file():
        notices.append(f"{folder} also holds a PEFT adapter, which is not applied: these are the base's weights.")
    return Checkpoint(
        arrays=read_folder(folder),
        fingerprint=partial(fingerprint, folder),
        folder=folder,
        own_folder=folder,
        notices=tuple(notices),
        is_hugging_face=True,
    )
