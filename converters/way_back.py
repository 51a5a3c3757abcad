"""`convert hf2orbax`: fills a mapping's arrays from a Hugging Face folder, and has Orbax save them."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from converters import companions, dtypes, engine, output, plugins
from converters.dtypes import Values
from converters.engine.allowance import Allowance
from converters.errors import MappingError, OutputError, UsageError
from converters.export import Report
from converters.mapping import catalog, model, reverse
from converters.mapping import config as configs
from converters.mapping.leaves import Leaf, Leaves
from converters.mapping.matching import match
from converters.mapping.spec import Spec
from converters.model import Tensor
from converters.moves import Move
from converters.options import Options, PathLike
from converters.output.base import writing
from converters.output.staging import Staging, sync
from converters.reporting import Advance, Reporter
from converters.sources import Array
from converters.sources.hugging_face import read_folder
from converters.storage import Local, Location, locate
from converters.text import fold_names
from converters.version import VERSION

_MARK = {"written_by": "ckpt-convert"}


def hf2orbax(
    src: PathLike,
    dst: PathLike,
    mapping: PathLike,
    set: Iterable[str] | None,
    dtype: str | None,
    overwrite: bool,
    quiet: bool,
) -> Report:
    started = time.perf_counter()
    options, reporter = Options.parse({"set": set, "dtype": dtype}), Reporter(quiet)
    spec = catalog.load(mapping)
    reverse.require_reversible(spec)
    source, target = locate(src), locate(dst).resolved()
    output.require_apart(target, source, source)
    stored = read_folder(source)
    tensors, left_out = _plan(spec, stored, companions.from_folder(source).config, options)
    os.environ.setdefault("JAX_PLATFORMS", "cpu")
    orbax = plugins.require("orbax.checkpoint", "jax", "hf2orbax")
    _require_free(target, spec, overwrite)

    nbytes = sum(tensor.nbytes for tensor in tensors)
    with reporter.progress(nbytes) as advance, writing(target):
        sink = _InMemory(tensors, advance)
        engine.run(tensors, stored, sink, Allowance(None, None).budget(0, len(tensors), reporter.notice))
    tree = _tree(spec, {tensor.name: values for tensor, values in zip(tensors, sink.values, strict=True)})
    with writing(target):
        _publish(target, spec, overwrite, lambda folder: _save(orbax, folder, spec, tree))
    seconds = time.perf_counter() - started
    files = tuple(target.entries())
    return Report(str(target), "0", spec.name, files, len(tensors), nbytes, None, seconds, left_out, ())


def _plan(
    spec: Spec, stored: Mapping[str, Array], config: Mapping[str, Any], options: Options
) -> tuple[list[Tensor], dict[str, str]]:
    """Plans the export of the arrays to be made, with all its checks, and turns each move around."""
    user = configs.given(spec, config, options.overrides)
    kinds = {name: (array.shape, array.dtype) for name, array in stored.items()}
    left_out = {}
    # A tied model may also store the copy that a layout would add.
    for name, join in spec.section("layouts", "dcp", "join").items():
        if join and join.get("keep") and name in kinds and all(user.get(key) is True for key in join.get("when", ())):
            left_out[name] = "tied"
            del kinds[name]
    arrays = reverse.arrays_for(spec, kinds, user)
    leaves = Leaves([Leaf(name, name, array) for name, array in arrays.items()])
    forward = model.build(match(spec, leaves), leaves, config, options.overrides, None, is_named=True)
    expected = {tensor.name: tensor.shape for tensor in forward.tensors}
    problems = [f"{label} is missing" for label in fold_names(name for name in expected if name not in kinds)]
    problems += [f"no rule gives {label}" for label in fold_names(name for name in kinds if name not in expected)]
    odd = (name for name, shape in expected.items() if name in kinds and kinds[name][0] != shape)
    problems += [f"{label} has another shape than config.json implies" for label in fold_names(odd)]
    if problems:
        raise MappingError(f"The model does not fit the mapping {spec.name}.", problems)

    moves: dict[str, list[Move]] = {name: [] for name in arrays}
    for tensor in forward.tensors:
        for move in tensor.moves:
            moves[move.array].append(move.reversed()._replace(array=tensor.name))
    tensors = [Tensor(name, array.shape, array.dtype, tuple(moves[name])) for name, array in arrays.items()]
    return [replace(tensor, dtype=_dtype(tensor, stored, options.dtype)) for tensor in tensors], left_out


def _dtype(tensor: Tensor, stored: Mapping[str, Array], wanted: str | None) -> dtypes.DType:
    found = {stored[move.array].dtype for move in tensor.moves}
    if wanted and all(map(dtypes.is_castable, found)):
        return dtypes.parse(wanted)
    if len(found) > 1:
        raise UsageError(f"The tensors that make up {tensor.name} differ in dtype. Choose one with --dtype.")
    return tensor.dtype


class _InMemory:
    def __init__(self, tensors: Sequence[Tensor], advance: Advance) -> None:
        self.values = [np.zeros(tensor.shape, tensor.dtype) for tensor in tensors]
        self._advance = advance

    def write(self, tensor_index: int, offsets: Sequence[int], data: memoryview) -> None:
        target = self.values[tensor_index].reshape(-1).view(np.uint8).data
        for offset, run in engine.runs(offsets, data):
            target[offset : offset + len(run)] = run
        self._advance(len(data))


def _tree(spec: Spec, arrays: Mapping[str, Values]) -> dict[str, Any]:
    wrapping, tree = spec.section("reverse"), dict[str, Any]()
    for name, values in arrays.items():
        *parents, leaf = f"{wrapping.get('prefix', '')}{name}{wrapping.get('suffix', '')}".split(".")
        node = tree
        for key in parents:
            node = node.setdefault(key, {})
        node[leaf] = values
    return tree


def _save(orbax: Any, folder: Path, spec: Spec, tree: dict[str, Any]) -> None:
    path = folder / spec.section("reverse").get("folder", "")
    path.parent.mkdir(parents=True, exist_ok=True)
    checkpointer = orbax.Checkpointer(orbax.StandardCheckpointHandler())
    try:
        checkpointer.save(path, tree, custom_metadata=_MARK | {"version": VERSION})
    except ValueError as error:  # how tensorstore reports a failed write
        raise OSError(str(error)) from error


def _require_free(target: Location, spec: Spec, overwrite: bool) -> None:
    if not target.entries() and not target.file():
        return
    folder = target
    for name in filter(None, spec.section("reverse").get("folder", "").split("/")):
        folder = folder / name if list(folder.entries()) == [name] else folder / "absent"
    record = folder / "_CHECKPOINT_METADATA"
    if not record.file() or json.dumps(_MARK)[1:-1].encode() not in record.read():
        raise OutputError(f"{target} exists and did not come from hf2orbax, so it is never replaced. Choose another.")
    if not overwrite:
        raise OutputError(f"{target} already holds a checkpoint. --overwrite replaces it.")


def _publish(target: Location, spec: Spec, overwrite: bool, save: Callable[[Path], None]) -> None:
    if not isinstance(target, Local):
        from converters.output.bucket import upload_tree

        with tempfile.TemporaryDirectory() as scratch:
            save(Path(scratch, "new"))
            upload_tree(Path(scratch, "new"), target, last=("_CHECKPOINT_METADATA", "commit_success.txt"))
        return
    staging = Staging(target.path)
    with staging.held(wait=False):
        _require_free(target, spec, overwrite)
        staging.begin()
        for leftover in staging.root.glob("new*"):
            shutil.rmtree(leftover)
        save(staging.new)
        for path in staging.new.rglob("*"):
            sync(path)
        staging.swap_in(syncs=True)
