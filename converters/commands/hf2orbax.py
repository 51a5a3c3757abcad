"""`convert hf2orbax`: fills a mapping's arrays from a Hugging Face folder, and has Orbax save them."""

import json
import os
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from converters import engine, output
from converters.commands.export import Report
from converters.core import dtypes
from converters.core.dtypes import Values
from converters.core.tensors import Tensor
from converters.engine import non_finite
from converters.engine.budget import Reading
from converters.engine.memory_limit import MemoryLimit
from converters.errors import MappingError, OutputError, UsageError
from converters.mapping.language import catalog
from converters.mapping.language.spec import Reverse
from converters.mapping.reverse import reversal
from converters.mapping.reverse.arrays import require_reversible
from converters.output.base import writing
from converters.output.tree import publish
from converters.planning import model_files
from converters.planning.options import Options, PathLike
from converters.sources import Array
from converters.sources.hugging_face import read_folder
from converters.sources.orbax.folders import COMMIT_RECORD
from converters.storage import Location, locate
from converters.support import plugins
from converters.support.forks import require_usable_tensorstore
from converters.support.reporting import Advance, Reporter
from converters.support.version import VERSION

# Stands in the checkpoint's metadata, so that --overwrite can tell it from a trainer's.
_MARK = {"written_by": "ckpt-convert"}


def hf2orbax(src: PathLike, dst: PathLike, **keywords: Any) -> Report:
    """Runs `mapping` backwards, with the whole model in memory. The keywords mirror the command's options."""
    started = time.perf_counter()
    options = Options.parse(keywords, "hf2orbax")
    if options.mapping is None:
        raise UsageError("hf2orbax needs --mapping NAME, the mapping to run backwards. See `convert mapping list`.")
    reporter = Reporter(options.quiet)
    spec = catalog.load(options.mapping)
    wrapping = require_reversible(spec)

    source, target = locate(src), locate(dst).resolved()
    output.require_apart(target, source, source)
    stored = read_folder(source)
    _require_unquantized(stored)
    config = model_files.from_folder(source).config
    plan = reversal.plan(spec, stored, config, options.set, options.ignore, options.dtype)
    reporter.notices(plan.notices)

    os.environ.setdefault("JAX_PLATFORMS", "cpu")
    orbax = plugins.require("orbax.checkpoint", "jax", "hf2orbax")
    require_usable_tensorstore()
    require_free = partial(_require_free, target, wrapping, options.overwrite)
    require_free()
    _require_equal(plan.tied, stored)

    watch = non_finite.Watch(plan.tensors, refuses=options.non_finite == "error")
    with writing(target):
        tree = _nested(_fill(plan.tensors, stored, watch, reporter), wrapping)
        save = partial(_save, orbax, tree, wrapping)
        publish(target, save, require_free, last=(COMMIT_RECORD, "commit_success.txt"))
    findings = watch.findings()
    late_notices = [non_finite.notice(findings)] if findings else []
    reporter.notices(late_notices)
    return Report(
        destination=str(target),
        step="0",
        mapping=spec.name,
        files=tuple(target.entries()),
        tensors=len(plan.tensors),
        nbytes=sum(tensor.nbytes for tensor in plan.tensors),
        tp=None,
        seconds=time.perf_counter() - started,
        left_out=dict(plan.left_out),
        notices=(*plan.notices, *late_notices),
        non_finite=tuple(findings),
    )


def _require_unquantized(stored: Mapping[str, Array]) -> None:
    for array in stored.values():
        if array.damage:
            raise UsageError(array.damage)
        if not dtypes.is_castable(array.dtype) and dtypes.name(array.dtype) not in ("int32", "int64"):
            dtype = dtypes.name(array.dtype)
            raise UsageError(f"{array.name} is {dtype}, so the model is quantized. Give an unquantized one.")


def _require_equal(tied: Mapping[str, str], stored: Mapping[str, Array]) -> None:
    """Only one of two tied tensors is kept, so they must be the same."""
    for copy, original in tied.items():
        if not np.array_equal(stored[copy].read(), stored[original].read()):
            raise MappingError(
                f"config.json ties {copy} to {original}, but they differ. To keep both, --set "
                f"tie_word_embeddings=false; to keep only the second, --ignore {copy}."
            )


class _WatchedInMemory(engine.InMemory):
    """Also looks for NaN, and reports progress."""

    def __init__(self, tensors: Sequence[Tensor], watch: non_finite.Watch, advance: Advance) -> None:
        super().__init__(tensors)
        self._watch = watch
        self._advance = advance

    def write(self, tensor_index: int, offsets: Sequence[int], data: memoryview) -> None:
        self._watch.look_at(tensor_index, data)
        super().write(tensor_index, offsets, data)
        self._advance(len(data))


def _fill(
    tensors: Sequence[Tensor], stored: Mapping[str, Array], watch: non_finite.Watch, reporter: Reporter
) -> dict[str, Values]:
    """The values of the checkpoint's arrays, by name."""
    with reporter.progress(sum(tensor.nbytes for tensor in tensors)) as advance:
        sink = _WatchedInMemory(tensors, watch, advance)
        budget = MemoryLimit(None, None).budget(Reading(), len(tensors), reporter.notice)
        engine.run(tensors, stored, sink, budget)
    return {tensor.name: values for tensor, values in zip(tensors, sink.values, strict=True)}


def _nested(arrays: Mapping[str, Values], wrapping: Reverse) -> dict[str, Any]:
    """The arrays as the tree that the training code restores, with one level for each dot in a name."""
    tree: dict[str, Any] = {}
    for name, values in arrays.items():
        *parents, leaf = f"{wrapping.prefix}{name}{wrapping.suffix}".split(".")
        node = tree
        for key in parents:
            node = node.setdefault(key, {})
        node[leaf] = values
    return tree


def _save(orbax: Any, tree: dict[str, Any], wrapping: Reverse, folder: Path) -> None:
    path = folder / wrapping.folder
    path.parent.mkdir(parents=True, exist_ok=True)
    checkpointer = orbax.Checkpointer(orbax.StandardCheckpointHandler())
    try:
        checkpointer.save(path, tree, custom_metadata=_MARK | {"version": VERSION})
    except ValueError as error:  # how tensorstore reports a failed write
        raise OSError(str(error)) from error


def _require_free(target: Location, wrapping: Reverse, overwrite: bool) -> None:
    if not target.entries() and not target.unlisted() and not target.file():
        return
    if not _is_an_earlier_result(target, wrapping):
        raise OutputError(f"{target} exists and did not come from hf2orbax, so it is never replaced. Choose another.")
    if not overwrite:
        raise OutputError(f"{target} already holds a checkpoint. --overwrite replaces it.")


def _is_an_earlier_result(target: Location, wrapping: Reverse) -> bool:
    """Whether the target holds a checkpoint with our mark, and nothing beside it, such as a trainer's later steps."""
    folder = target
    for name in filter(None, wrapping.folder.split("/")):
        if list(folder.entries()) != [name] or folder.unlisted():
            return False
        folder = folder / name
    record = folder / COMMIT_RECORD
    mark = json.dumps(_MARK).strip("{}").encode()
    return bool(record.file()) and mark in record.read()
