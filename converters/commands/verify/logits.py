"""Loads an export with transformers, and compares its logits with those of the training code."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from converters.core import dtypes
from converters.core.dtypes import Values
from converters.engine.non_finite import Findings, describe
from converters.errors import UsageError, VerificationError, reason
from converters.layouts import peft
from converters.output import room
from converters.output.base import writing
from converters.output.checksums import pieces
from converters.output.manifest import Manifest
from converters.planning.locating import locate_source
from converters.planning.model_files import CONFIG
from converters.planning.options import Options
from converters.storage import Local, Location, PathLike
from converters.support import plugins
from converters.support.examples import read_arrays
from converters.support.text import some

_HOW = "Write it with numpy.savez(FILE, input_ids=..., logits=...), the logits as float32."
_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "position_ids", "decoder_input_ids")


class _Example(NamedTuple):
    """A batch, and what the training code computed for it."""

    inputs: dict[str, Values]
    logits: Values


def compare_logits(folder: Location, export: Manifest, options: Options, non_finite: Findings, scratch: Path) -> str:
    """Returns what was proved, or raises VerificationError. Weights that are `non_finite` may explain a failure."""
    assert options.logits is not None
    example = _read_example(options.logits)
    base = _base_of_adapter(options.base) if is_adapter(export) else None
    if base is None:
        _require_loadable(export)
    with _on_local_disk(folder, export, scratch) as local:
        computed = _forward(base, example.inputs, adapter=local) if base else _forward(local, example.inputs)
    expected = example.logits
    # Training code computes logits for the padding of its vocabulary too.
    if expected.shape[:-1] == computed.shape[:-1]:
        expected = expected[..., : computed.shape[-1]]
    if expected.shape != computed.shape:
        raise VerificationError(f"The model's logits have the shape {computed.shape}, not {expected.shape}.")

    with np.errstate(all="ignore"):
        error = float(np.abs(computed - expected).max() / np.abs(expected).max())
    allowed = _usual_tolerance(export) if options.tolerance is None else options.tolerance
    figures = f"the largest error is {error:.1e} of the largest logit, and {allowed:g} is allowed"
    if error <= allowed:
        return f"the model's {expected.size:,} logits agree: {figures}."
    suspects = "the mapping's family, the alpha and --base" if base else "the mapping's family and config.json"
    advice = describe(non_finite) if non_finite else f"Check {suspects}."
    raise VerificationError(f"The logits differ: {figures}. {advice}")


def is_adapter(export: Manifest) -> bool:
    return peft.CONFIG in export.files


def _base_of_adapter(base: PathLike | None) -> Local:
    location = locate_source(base) if base else None
    if not isinstance(location, Local) or not (location / CONFIG).file():
        raise UsageError(
            "--logits loads an adapter on its base. Give that as --base: a Hugging Face folder on disk, or a Hub ID."
        )
    return location


def _usual_tolerance(export: Manifest) -> float:
    return dtypes.tolerance(tensor.dtype for file in export.files.values() for tensor in file.tensors.values())


def _read_example(file: PathLike) -> _Example:
    arrays = read_arrays(file, _HOW)
    for name in ("input_ids", "logits"):
        if name not in arrays:
            raise UsageError(f"Cannot read {os.fspath(file)}: it has no {name}. {_HOW}")
    try:
        logits = np.atleast_2d(arrays["logits"].astype(np.float32))
        inputs = {name: np.atleast_2d(arrays[name].astype(np.int64)) for name in _INPUTS if name in arrays}
    except (ValueError, TypeError) as error:
        raise UsageError(f"Cannot read {os.fspath(file)}: {reason(error)}. {_HOW}") from error
    is_unbatched = arrays["input_ids"].ndim == 1
    if is_unbatched and len(logits) > 1:
        logits = logits[np.newaxis]
    return _Example(inputs, logits)


def _require_loadable(export: Manifest) -> None:
    is_dcp_safetensors = any(name.startswith("shard-") for name in export.files)
    if CONFIG not in export.files or (export.ranks and not is_dcp_safetensors):
        raise UsageError(
            "--logits needs a folder that transformers loads: one with config.json, unsplit or as dcp safetensors."
        )


@contextmanager
def _on_local_disk(folder: Location, export: Manifest, scratch: Path) -> Iterator[Local]:
    """The folder itself, or a temporary copy of one in a bucket, since transformers loads from the disk only."""
    if isinstance(folder, Local):
        yield folder
        return
    room.require_room([room.Need(scratch, sum(file.size for file in export.files.values()), "a copy of the export")])
    with writing(f"a copy of the export in {scratch}"), tempfile.TemporaryDirectory(dir=scratch) as temporary:
        for name in export.files:
            path = Path(temporary, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as copy:
                copy.writelines(pieces((folder / name).blob()))
        yield Local(Path(temporary))


def _forward(folder: Local, inputs: dict[str, Values], adapter: Local | None = None) -> Values:
    """The model's logits. They are computed in float32, so that only the weights' own rounding counts."""
    torch = plugins.require("torch", "torch", "--logits")
    transformers = plugins.require("transformers", "torch", "--logits")
    peft_library = plugins.require("peft", "peft", "--logits on an adapter") if adapter else None
    try:
        config = json.loads((folder / CONFIG).read())
        model_class: Any = getattr(transformers, config["architectures"][0])
        if not issubclass(model_class, transformers.PreTrainedModel):
            raise TypeError("`architectures` names no model class")
        with _without_progress_bars(transformers.utils.logging):
            model, loading_info = model_class.from_pretrained(
                folder.path, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
            )
        if adapter and peft_library:
            model = peft_library.PeftModel.from_pretrained(model, adapter.path)
        with torch.no_grad():
            outputs = model.eval()(**{name: torch.from_numpy(values) for name, values in inputs.items()})
        logits = next(outputs[key] for key in outputs if key.endswith("logits"))
    except Exception as error:  # transformers and torch raise all kinds
        raise VerificationError(f"transformers cannot compute logits with {folder}: {reason(error)}") from error
    faults = [f"{kind}: {some(sorted(map(str, names)))}" for kind, names in loading_info.items() if names]
    if faults:
        raise VerificationError(f"transformers does not load {folder} cleanly, so its logits mean nothing.", faults)
    return np.asarray(logits)


@contextmanager
def _without_progress_bars(logging: Any) -> Iterator[None]:
    were_enabled = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if were_enabled:
            logging.enable_progress_bar()
