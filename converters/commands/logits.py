"""Loads an export with transformers, and compares its logits with those of the training code."""

import json
import os
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from converters.core import dtypes
from converters.core.dtypes import Values
from converters.errors import UsageError, VerificationError, reason
from converters.output.base import writing
from converters.output.checksums import pieces
from converters.output.manifest import Manifest
from converters.planning.model_files import CONFIG
from converters.planning.options import PathLike
from converters.storage import Local, Location
from converters.support import plugins
from converters.support.text import some

# The largest error over the largest logit, by the least precise dtype among the weights.
_TOLERANCES = {"bfloat16": 5e-2, "float16": 1e-2, "float32": 1e-3}
_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "position_ids", "decoder_input_ids")


def compare_logits(folder: Location, record: Manifest, file: PathLike, tolerance: float | None) -> str:
    expected, inputs = _read(file)
    if not isinstance(folder, Local):
        return _compare_copy(folder, record, file, tolerance)
    kinds = {dtypes.name(tensor.dtype) for entry in record.files.values() for tensor in entry.tensors.values()}
    dtype = next((name for name in _TOLERANCES if name in kinds), "float32")
    allowed = _TOLERANCES[dtype] if tolerance is None else tolerance
    computed = _forward(folder, record, inputs)
    # Training code computes logits for the padding of its vocabulary too.
    if expected.shape[:-1] == computed.shape[:-1] and expected.shape[-1] > computed.shape[-1]:
        expected = expected[..., : computed.shape[-1]]
    if expected.shape != computed.shape:
        raise VerificationError(f"The model's logits have the shape {computed.shape}, not {expected.shape}.")
    with np.errstate(all="ignore"):
        error = float(np.abs(computed - expected).max() / np.abs(expected).max())
    figures = f"the largest error is {error:.1e} of the largest logit, and {allowed:g} is allowed"
    if not error <= allowed:
        raise VerificationError(f"The logits differ: {figures}. Check the mapping's family and config.json.")
    return f"the model's {expected.size:,} logits agree: {figures}."


def _compare_copy(folder: Location, record: Manifest, file: PathLike, tolerance: float | None) -> str:
    """transformers loads from the local disk only."""
    with writing("a copy of the export in TMPDIR"), tempfile.TemporaryDirectory() as scratch:
        for name in record.files:
            with Path(scratch, name).open("wb") as copy:
                copy.writelines(pieces((folder / name).blob()))
        return compare_logits(Local(Path(scratch)), record, file, tolerance)


def _read(file: PathLike) -> tuple[Values, dict[str, Values]]:
    try:
        with np.load(os.path.expanduser(file), allow_pickle=False) as arrays:
            expected = np.atleast_2d(arrays["logits"].astype(np.float32))
            is_unbatched = arrays["input_ids"].ndim == 1
            inputs = {name: np.atleast_2d(arrays[name].astype(np.int64)) for name in _INPUTS if name in arrays}
    except (OSError, ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise UsageError(
            f"Cannot read {os.fspath(file)}: {reason(error)}. "
            "Write it with numpy.savez(FILE, input_ids=..., logits=...), the logits as float32."
        ) from error
    return expected[None] if is_unbatched and len(expected) > 1 else expected, inputs


def _forward(folder: Local, record: Manifest, inputs: dict[str, Values]) -> Values:
    """In float32, so that only the weights' own rounding counts."""
    is_split = any(entry.rank is not None for entry in record.files.values())
    if CONFIG not in record.files or (is_split and not any(name.startswith("shard-") for name in record.files)):
        raise UsageError(
            "--logits needs a folder that transformers loads: one with config.json, unsplit or as dcp safetensors."
        )
    torch = plugins.require("torch", "torch", "--logits")
    transformers = plugins.require("transformers", "torch", "--logits")
    logging = transformers.utils.logging
    had_bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        kind: Any = getattr(transformers, json.loads((folder / CONFIG).read())["architectures"][0])
        if not issubclass(kind, transformers.PreTrainedModel):
            raise TypeError("`architectures` names no model class")
        model, report = kind.from_pretrained(
            folder.path, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
        )
        with torch.no_grad():
            outputs = model.eval()(**{name: torch.from_numpy(values) for name, values in inputs.items()})
        logits = next(outputs[key] for key in outputs if key.endswith("logits"))
    except Exception as error:  # transformers and torch raise all kinds
        raise VerificationError(f"transformers cannot compute logits with {folder}: {reason(error)}") from error
    finally:
        if had_bars:
            logging.enable_progress_bar()
    if faults := [f"{what}: {some(sorted(map(str, names)))}" for what, names in report.items() if names]:
        raise VerificationError(f"transformers does not load {folder} cleanly, so its logits mean nothing.", faults)
    return np.asarray(logits)
