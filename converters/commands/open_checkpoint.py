"""`converters.open_checkpoint`: a checkpoint's arrays, to read with NumPy."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from types import MappingProxyType

from converters import sources
from converters.planning.locating import locate_source
from converters.planning.options import PathLike
from converters.sources import Array
from converters.support.memory import explaining_exhaustion
from converters.weights.selection import damaged


@explaining_exhaustion()
def open_checkpoint(src: PathLike, *, step: int | str | None = None, item: str | None = None) -> Mapping[str, Array]:
    """A checkpoint's arrays by their stored names. Each has .shape, .dtype, .sharding and .read()."""
    chosen, _ = sources.find(locate_source(src)).step(step)
    arrays = chosen.open(item, False).arrays
    if problems := [array.damage for array in arrays.values() if array.damage]:
        raise damaged(problems)
    return MappingProxyType({name: _with_own_sharding(array) for name, array in arrays.items()})


def _with_own_sharding(array: Array) -> Array:
    """A source may give many arrays one cached description, which a caller's edit would change for all."""
    return replace(array, sharding=deepcopy(array.sharding)) if array.sharding else array
