"""Plans the way back: the export of the arrays to be made, with all its checks, and each move turned around."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from converters.core import dtypes
from converters.core.moves import Move
from converters.core.tensors import Tensor
from converters.errors import MappingError, UsageError
from converters.mapping.language.spec import Spec
from converters.mapping.resolve import config as configs
from converters.mapping.resolve import model
from converters.mapping.resolve.matching import match
from converters.mapping.resolve.needs import tied_copies
from converters.mapping.reverse import origins
from converters.sources import Array
from converters.support.globs import Globs
from converters.support.text import fold_names
from converters.weights.selection import IGNORED, Selection, Weight


class Reversal(NamedTuple):
    # The checkpoint's arrays, each to be filled from the model's tensors.
    tensors: list[Tensor]
    left_out: dict[str, str]
    # Tensors that are left out as copies, each with its original.
    tied: dict[str, str]
    notices: tuple[str, ...]


def plan(
    spec: Spec,
    stored: Mapping[str, Array],
    config: Mapping[str, Any],
    overrides: Mapping[str, Any],
    ignored: Sequence[str],
    dtype: str | None,
) -> Reversal:
    user, ignore = configs.given(spec, config, overrides), Globs(ignored)
    left_out = {name: IGNORED for name in stored if ignore.match(name)}
    there = stored.keys() - left_out.keys()
    tied = {copy: original for copy, original in tied_copies(spec, user).items() if {copy, original} <= there}
    left_out |= dict.fromkeys(tied, "tied")
    kinds = {name: (array.shape, array.dtype) for name, array in stored.items() if name not in left_out}
    arrays = origins.arrays_for(spec, kinds, user)
    selection = Selection([Weight(name, name, array) for name, array in arrays.items()])
    forward = model.build(match(spec, selection), selection, config, overrides, None, is_named=True)
    _require_same(spec, forward.tensors, kinds)

    moves: dict[str, list[Move]] = {name: [] for name in arrays}
    for tensor in forward.tensors:
        for move in tensor.moves:
            moves[move.array].append(move.reversed()._replace(array=tensor.name))
    tensors = [Tensor(name, array.shape, array.dtype, tuple(moves[name])) for name, array in arrays.items()]
    tensors = [replace(tensor, dtype=_dtype(tensor, stored, dtype)) for tensor in tensors]
    return Reversal(tensors, left_out, tied, tuple(forward.notices))


def _require_same(spec: Spec, forward: list[Tensor], kinds: origins.Tensors) -> None:
    expected = {tensor.name: tensor.shape for tensor in forward}
    problems = [f"{label} is missing" for label in fold_names(name for name in expected if name not in kinds)]
    strays = fold_names(name for name in kinds if name not in expected)
    problems += [f"no rule gives {label}. If it is no weight, leave it out with --ignore" for label in strays]
    odd = (name for name, shape in expected.items() if name in kinds and kinds[name][0] != shape)
    problems += [f"{label} has another shape than config.json implies" for label in fold_names(odd)]
    if problems:
        raise MappingError(f"The model does not fit the mapping {spec.name}.", problems)


def _dtype(tensor: Tensor, stored: Mapping[str, Array], wanted: str | None) -> dtypes.DType:
    found = {stored[move.array].dtype for move in tensor.moves}
    if wanted and all(map(dtypes.is_castable, found)):
        return dtypes.parse(wanted)
    if len(found) > 1:
        raise UsageError(f"The tensors that make up {tensor.name} differ in dtype. Choose one with --dtype.")
    return tensor.dtype
