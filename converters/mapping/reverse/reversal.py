"""Plans hf2orbax: the export of the arrays to be made, with all its checks, and then each move turned around."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from converters.core import dtypes
from converters.core.boxes import Box
from converters.core.dtypes import DType
from converters.core.moves import Move
from converters.core.tensors import Fill, Tensor
from converters.errors import MappingError, UsageError
from converters.mapping.language.spec import Reverse, Spec
from converters.mapping.resolve import assembly, model, ties
from converters.mapping.resolve import config as configs
from converters.mapping.resolve.matching import match
from converters.mapping.resolve.uncast import would_be_spoilt
from converters.mapping.reverse.arrays import Padding, Wanted, arrays_for, require_reversible
from converters.mapping.reverse.fusions import Member, members_of
from converters.sources import Array
from converters.support.globs import Globs
from converters.support.text import fold_names
from converters.weights.selection import IGNORED, Selection, Weight


@dataclass(frozen=True)
class Reversal:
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
    """`stored` has the tensors of a Hugging Face model."""
    settings = configs.Settings(config, overrides, configs.Purpose.HF2ORBAX)
    user, ignore = configs.given(spec.config, settings).values, Globs(ignored)
    left_out = {name: IGNORED for name in stored if ignore.match(name)}
    present = stored.keys() - left_out.keys()
    tied = {tie.copy: tie.original for tie in ties.in_force(spec, user) if {tie.copy, tie.original} <= present}
    left_out |= dict.fromkeys(tied, "tied")
    kept = {name: tensor for name, tensor in stored.items() if name not in left_out}

    _require_unquantized(kept.values(), config)

    members = members_of(spec, kept)
    fused = {member.fused for member in members.values()}
    unfused = {name: tensor for name, tensor in kept.items() if name not in fused}
    unfused |= {name: member.tensor for name, member in members.items()}

    arrays = arrays_for(spec, unfused, settings)
    unpadded = {padding.config_key: padding.in_model for padding in arrays.paddings}
    forward = _exported(spec, arrays.wanted, replace(settings, overrides={**overrides, **unpadded}))
    exported = [tensor for tensor in forward.tensors if tensor.name not in forward.ties]
    _require_same(spec, exported, unfused)

    wrapping = require_reversible(spec)
    moves = _reversed_moves(exported, members)
    tensors = [_filled(wanted, wrapping, moves[wanted.array.name], stored, dtype) for wanted in arrays.wanted]
    notices = [*forward.notices, *map(_padding_notice, arrays.paddings)]
    return Reversal(tensors, left_out, tied, tuple(notices))


def _exported(spec: Spec, arrays: Sequence[Wanted], settings: configs.Settings) -> model.Model:
    """What an export would make of the arrays."""
    selection = Selection([Weight(wanted.array.name, wanted.array.name, wanted.array) for wanted in arrays])
    matching = match(_without_constants(spec), selection)
    try:
        return assembly.build(matching, selection, settings, None, is_named=True)
    except model.UnfitError as error:
        # Its own words are about an export, and about --config, which hf2orbax does not have.
        advice = " Change config values with --set KEY=VALUE." if error.is_about_config else ""
        problems = list(dict.fromkeys([*error.problems, *spec.notices]))
        raise MappingError(f"The model does not fit the mapping {spec.name}.{advice}", problems) from None


def _without_constants(spec: Spec) -> Spec:
    """No array holds a constant, and training may have changed it. So the user must leave it out, as an extra."""
    components = tuple(replace(each, spec=_without_constants(each.spec)) for each in spec.components)
    return replace(spec, constants=(), components=components)


def _padding_notice(padding: Padding) -> str:
    return (
        f"{padding.config_key} is {padding.in_model} in the model, and is padded with zeros to {padding.in_checkpoint}."
    )


def _require_unquantized(tensors: Iterable[Array], config: Mapping[str, Any]) -> None:
    """Integers alone prove nothing, since models also keep masks and counters."""
    for tensor in tensors:
        if tensor.damage:
            raise UsageError(tensor.damage)
        is_integer = dtypes.is_integer(tensor.dtype)
        is_small_float = tensor.dtype.itemsize == 1 and not is_integer
        if is_small_float or (is_integer and config.get("quantization_config")):
            dtype = dtypes.name(tensor.dtype)
            raise UsageError(f"{tensor.name} is {dtype}, so the model is quantized. Give an unquantized one.")


def _require_same(spec: Spec, exported: Sequence[Tensor], stored: Mapping[str, Array]) -> None:
    """Exporting the new arrays must give back exactly the model's tensors."""
    shapes = {tensor.name: tensor.shape for tensor in exported}
    missing = [name for name in shapes if name not in stored]
    unexpected = [name for name in stored if name not in shapes]
    misshapen = [name for name in shapes if name in stored and stored[name].shape != shapes[name]]
    problems = [
        *(f"{label} is missing" for label in fold_names(missing)),
        *(f"no rule gives {label}. If it is no weight, leave it out with --ignore" for label in fold_names(unexpected)),
        *(f"{label} has another shape than config.json implies" for label in fold_names(misshapen)),
    ]
    if problems:
        raise MappingError(f"The model does not fit the mapping {spec.name}.", problems)


def _reversed_moves(exported: Sequence[Tensor], members: Mapping[str, Member]) -> dict[str, list[Move]]:
    """By the array that they fill. Each reads from the tensor that it used to write, or from where that is fused."""
    moves: dict[str, list[Move]] = defaultdict(list)
    for tensor in exported:
        member = members.get(tensor.name)
        for move in tensor.moves:
            if member:
                moves[move.array].append(member.in_fused(move).reversed()._replace(array=member.fused))
            else:
                moves[move.array].append(move.reversed()._replace(array=tensor.name))
    return moves


def _filled(
    wanted: Wanted, wrapping: Reverse, moves: Sequence[Move], stored: Mapping[str, Array], dtype: str | None
) -> Tensor:
    """An array as the engine takes it: with the moves that fill it, and zeros in its padding."""
    array = wanted.array
    moved = sum(move.size for move in moves)
    if moved != math.prod(array.shape):
        raise MappingError(
            f"The mapping cannot be reversed: its tensors do not hold each element of {array.name} once."
        )
    fills = []
    unpadded = Box.whole(wanted.padded_shape)
    for dim, (size, padded_size) in enumerate(zip(array.shape, wanted.padded_shape, strict=True)):
        if padded_size > size:
            fills.append(Fill(unpadded.along(dim, size, padded_size - size), 0))
            unpadded = unpadded.along(dim, 0, size)
    return Tensor(
        wanted.full_name(wrapping), wanted.padded_shape, _dtype(array, moves, stored, dtype), tuple(moves), tuple(fills)
    )


def _dtype(array: Array, moves: Sequence[Move], stored: Mapping[str, Array], wanted: str | None) -> DType:
    found = {stored[move.array].dtype for move in moves}
    if wanted and all(map(dtypes.is_castable, found)):
        cast = dtypes.parse(wanted)
        if not any(would_be_spoilt(move.array, stored[move.array].dtype, cast) for move in moves):
            return cast
    if len(found) > 1:
        raise UsageError(f"The tensors that make up {array.name} differ in dtype. Choose one with --dtype.")
    return array.dtype
