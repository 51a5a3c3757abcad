"""Names the formats that cannot be read, and says what to do with each."""

import re
from typing import NamedTuple

from converters.errors import SourceError
from converters.sources.hugging_face import folders as hugging_face
from converters.storage import Location

_HEAD_BYTES = 512
_FILES_SEARCHED = 30
_SAVE_AS_NPZ = "save its arrays with numpy.savez, under keys such as `dense/kernel`"
_FOREST = (
    "It is a decision forest, which has trees and no weights, so no PyTorch module can load it. "
    "Run it with the ydf package."
)


class _Format(NamedTuple):
    # What a file starts with.
    start: re.Pattern[bytes] | None
    suffixes: tuple[str, ...]
    advice: str


def _starts(pattern: bytes) -> re.Pattern[bytes]:
    return re.compile(pattern, re.S)


# The first that fits a file's content counts. Only if none does, its name decides.
_FORMATS = (
    _Format(
        # torch.save's zip, its older pickle with a magic number, and safetensors.
        _starts(
            rb'PK\x03\x04.{26}[^/]*/(data\.pkl|\.format_version|version|data/)|\x80.\x8a\x0a\x6c\xfc\x9c|.{4}\0{4}\{"'
        ),
        (".safetensors", ".bin", ".pt", ".pth"),
        "It looks like a PyTorch model already. `convert export` and `convert hf2orbax` read one from a folder "
        "with model.safetensors or its index, as transformers saves it.",
    ),
    _Format(
        _starts(rb"\x80[\x02-\x05]"),
        (".pkl", ".pickle"),
        f"Pickles are never opened, because they can run code. If you trust this one, load it and {_SAVE_AS_NPZ}.",
    ),
    _Format(
        # Equinox's manual puts a line of JSON in front.
        _starts(rb"(\{[^\n]*\n)?\x93NUMPY"),
        (".eqx", ".npy"),
        "It holds arrays without names, as Equinox's .eqx and NumPy's .npy files do. Load an Equinox model with "
        f"eqx.tree_deserialise_leaves, and save it with Orbax. Or load the file and {_SAVE_AS_NPZ}.",
    ),
    _Format(
        _starts(rb".{4}TFL3|GGUF"),
        (".tflite", ".gguf", ".onnx"),
        "TensorFlow Lite, GGUF and ONNX files are not read. Give the checkpoint that this one was made from.",
    ),
    _Format(
        None,
        (".npz", ".keras", ".h5", ".hdf5"),
        "It is named like a NumPy or Keras file, but does not hold one. Copy or download it again.",
    ),
    _Format(_starts(rb"PK\x03\x04|\x1f\x8b|.{257}ustar"), (".zip", ".tar", ".gz", ".tgz"), "Unpack the archive first."),
)


def advice_for(location: Location) -> str | None:
    """What a file is, or the files in a folder are, and the way out. None if they are of no known format."""
    names = sorted(name for name, entry in location.entries().items() if not entry.is_folder)
    if _is_forest(names):
        return _FOREST
    if advice := hugging_face.advice_for(names):
        return advice
    files = [location / name for name in names[:_FILES_SEARCHED]] or [location]
    heads = [file.head(_HEAD_BYTES) for file in files]
    for known in _FORMATS:
        if known.start and any(map(known.start.match, heads)):
            return known.advice
    for known in _FORMATS:
        if any(name.endswith(known.suffixes) for name in names or [location.name]):
            return known.advice
    return None


def refuse_decision_forest(folder: Location) -> None:
    """Such a SavedModel has a few variables, but the model lies in its assets."""
    if _is_forest(list((folder / "assets").entries())):
        raise SourceError(f"{folder} cannot be converted. {_FOREST}")


def _is_forest(names: list[str]) -> bool:
    return all(any(name.endswith(suffix) for name in names) for suffix in ("data_spec.pb", "header.pb"))
