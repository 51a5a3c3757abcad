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
from converters.core.dtypes import Values, as_bytes
from converters.core.tensors import Tensor
from converters.engine import non_finite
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
from converters.support.reporting import Advance, Reporter
from converters.support.version import VERSION

_MARK = {"written_by": "ckpt-convert"}


def hf2orbax(src: PathLike, dst: PathLike, **keywords: Any) -> Report:
    started = time.perf_counter()
    options = Options.parse(keywords, "hf2orbax")
    if options.mapping is None:
        raise UsageError("hf2orbax needs --mapping NAME, the mapping to run backwards. See `convert mapping list`.")
    reporter, overwrite = Reporter(options.quiet), options.overwrite
    spec = catalog.load(options.mapping)
    reverse = require_reversible(spec)
    source, target = locate(src), locate(dst).resolved()
    output.require_apart(target, source, source)
    stored = read_folder(source)
    plan = reversal.plan(
        spec, stored, model_files.from_folder(source).config, options.set, options.ignore, options.dtype
    )
    tensors = plan.tensors
    for notice in plan.notices:
        reporter.notice(notice)
    os.environ.setdefault("JAX_PLATFORMS", "cpu")
    orbax = plugins.require("orbax.checkpoint", "jax", "hf2orbax")
    _require_free(target, reverse, overwrite)
    _require_equal(plan.tied, stored)

    nbytes = sum(tensor.nbytes for tensor in tensors)
    with reporter.progress(nbytes) as advance, writing(target):
        watch = non_finite.Watch(tensors, refuses=options.non_finite == "error")
        sink = _InMemory(tensors, watch, advance)
        engine.run(tensors, stored, sink, MemoryLimit(None, None).budget(0, len(tensors), reporter.notice))
    tree = _tree(reverse, {tensor.name: values for tensor, values in zip(tensors, sink.values, strict=True)})
    with writing(target):
        save, check = partial(_save, orbax, reverse, tree), partial(_require_free, target, reverse, overwrite)
        publish(target, save, check, last=(COMMIT_RECORD, "commit_success.txt"))
    seconds = time.perf_counter() - started
    files = tuple(target.entries())
    findings, notices = watch.findings(), plan.notices
    if findings:
        notices += (non_finite.notice(findings),)
        reporter.notice(notices[-1])
    return Report(
        str(target), "0", spec.name, files, len(tensors), nbytes, None, seconds, plan.left_out, notices, tuple(findings)
    )


def _require_equal(tied: Mapping[str, str], stored: Mapping[str, Array]) -> None:
    for copy, original in tied.items():
        if not np.array_equal(stored[copy].read(), stored[original].read()):
            raise MappingError(
                f"config.json ties {copy} to {original}, but they differ. To keep both, --set "
                f"tie_word_embeddings=false; to keep only the second, --ignore {copy}."
            )


class _InMemory:
    def __init__(self, tensors: Sequence[Tensor], watch: non_finite.Watch, advance: Advance) -> None:
        self.values = [np.zeros(tensor.shape, tensor.dtype) for tensor in tensors]
        self._watch = watch
        self._advance = advance

    def write(self, tensor_index: int, offsets: Sequence[int], data: memoryview) -> None:
        self._watch.look_at(tensor_index, data)
        target = as_bytes(self.values[tensor_index])
        for offset, run in engine.runs(offsets, data):
            target[offset : offset + len(run)] = run
        self._advance(len(data))


def _tree(reverse: Reverse, arrays: Mapping[str, Values]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for name, values in arrays.items():
        *parents, leaf = f"{reverse.prefix}{name}{reverse.suffix}".split(".")
        node = tree
        for key in parents:
            node = node.setdefault(key, {})
        node[leaf] = values
    return tree


def _save(orbax: Any, reverse: Reverse, tree: dict[str, Any], folder: Path) -> None:
    path = folder / reverse.folder
    path.parent.mkdir(parents=True, exist_ok=True)
    checkpointer = orbax.Checkpointer(orbax.StandardCheckpointHandler())
    try:
        checkpointer.save(path, tree, custom_metadata=_MARK | {"version": VERSION})
    except ValueError as error:  # how tensorstore reports a failed write
        raise OSError(str(error)) from error


def _require_free(target: Location, reverse: Reverse, overwrite: bool) -> None:
    if not target.entries() and not target.file():
        return
    folder = target
    for name in filter(None, reverse.folder.split("/")):
        folder = folder / name if list(folder.entries()) == [name] else folder / "absent"
    record = folder / COMMIT_RECORD
    if not record.file() or json.dumps(_MARK)[1:-1].encode() not in record.read():
        raise OutputError(f"{target} exists and did not come from hf2orbax, so it is never replaced. Choose another.")
    if not overwrite:
        raise OutputError(f"{target} already holds a checkpoint. --overwrite replaces it.")
