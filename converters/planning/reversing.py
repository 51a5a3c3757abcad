"""Plans hf2orbax, from the headers of a Hugging Face model alone."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from converters.core import dtypes
from converters.core.tensors import arrays_read_by
from converters.errors import MappingError, UsageError
from converters.mapping.language import catalog
from converters.mapping.reverse import reversal
from converters.mapping.reverse.arrays import require_reversible
from converters.output import names
from converters.output.orbax.grids import Grid, Shard
from converters.planning import model_files, plan_text
from converters.planning.options import Options
from converters.sources import Array
from converters.sources.hugging_face import read_folder
from converters.storage import Location
from converters.support import limits, memory
from converters.support.text import counted, fold, printable, size_text, table


@dataclass(frozen=True)
class OrbaxPlan:
    mapping: str
    # The tensors of the Hugging Face model, which the moves read.
    stored: Mapping[str, Array]
    # The folder inside DST that gets the arrays.
    tree: PurePosixPath
    # One for each array, under its full name in the tree.
    grids: list[Grid]
    shards: list[Shard]
    left_out: Mapping[str, str]
    # Tensors that are left out as copies, each with its original.
    tied: Mapping[str, str]
    notices: tuple[str, ...]
    # The most that lies in scratch files at once.
    scratch_space: int = 0

    @property
    def nbytes(self) -> int:
        return sum(grid.array.nbytes for grid in self.grids)

    def as_dict(self) -> dict[str, Any]:
        return {
            "mapping": self.mapping,
            "folder": str(self.tree),
            "bytes": self.nbytes,
            "scratch_space": self.scratch_space,
            "arrays": {grid.array.name: _array_record(grid) for grid in self.grids},
            "left_out": dict(self.left_out),
            "notices": list(self.notices),
        }

    def __str__(self) -> str:
        return printable("\n".join(self._lines()))

    def _lines(self) -> Iterator[str]:
        yield f"Backwards through the mapping {self.mapping}"
        yield "\nArrays:"
        groups = fold(self.grids, lambda grid: grid.array.name, _description)
        yield from table([label, *_description(alike[0])] for label, alike in groups)
        if self.left_out:
            yield "\nLeft out:"
            yield from plan_text.left_out_lines(self.left_out)
        yield f"\nScratch: up to {size_text(self.scratch_space)} at once" if self.scratch_space else "\nScratch: none"
        arrays, files = counted(len(self.grids), "array"), counted(len(self.shards), "file")
        yield f"Output: {arrays}, {size_text(self.nbytes)}, in {files} under {'DST' / self.tree}"


def _description(grid: Grid) -> tuple[str, ...]:
    return str(list(grid.array.shape)), dtypes.name(grid.array.dtype), f"in chunks of {list(grid.chunk_shape)}"


def _array_record(grid: Grid) -> dict[str, Any]:
    return {
        "shape": list(grid.array.shape),
        "dtype": dtypes.name(grid.array.dtype),
        "chunk_shape": list(grid.chunk_shape),
        "shard_shape": list(grid.shard_shape),
        "from": arrays_read_by([grid.array]),
    }


def plan_backwards(source: Location, options: Options) -> OrbaxPlan:
    assert options.mapping is not None
    spec = catalog.load(options.mapping)
    wrapping = require_reversible(spec)
    stored = read_folder(source)
    config = model_files.from_folder(source).config
    planned = reversal.plan(spec, stored, config, options.set, options.ignore, options.dtype)

    tree = PurePosixPath(wrapping.folder)
    grids = [Grid.of(array) for array in planned.tensors]
    _require_a_tree([grid.array.name for grid in grids], tree)
    shard_count = sum(grid.shard_count for grid in grids)
    if shard_count > limits.ARRAYS:
        raise UsageError(f"This checkpoint would have more files than the limit of {limits.ARRAYS:,}.")
    memory.require(shard_count * memory.BYTES_PER_TENSOR)
    shards = [shard for grid in grids for shard in grid.shards()]
    return OrbaxPlan(spec.name, stored, tree, grids, shards, planned.left_out, planned.tied, planned.notices)


def _require_a_tree(array_names: list[str], tree: PurePosixPath) -> None:
    """Each name becomes a folder, and its dots the levels of a tree, in which no array can lie inside another."""
    paths = [name.replace(".", "/") for name in array_names]
    branches = names.subfolders(paths)
    for name, path in zip(array_names, paths, strict=True):
        if path in branches or not names.is_inside(path):
            raise MappingError(f"A tree cannot have an array named {name!r}. Change its rule's `from`.")
    names.require_writable([str(tree / name) for name in array_names])
