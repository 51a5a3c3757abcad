"""Which tensor-parallel sizes a model allows, and where to cut a model whose mapping does not say."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from converters.core.meshes import mesh_axes
from converters.core.tensors import Needs, Split, Tensor
from converters.errors import UsageError
from converters.layouts.ranks import divides
from converters.support.text import some, some_names

MOST_RANKS = 1024


def valid_sizes(tensors: Sequence[Tensor], needs: Needs) -> list[int]:
    splits = {tensor.split for tensor in tensors if tensor.split}
    return [ranks for ranks in range(1, MOST_RANKS + 1) if all(divides(split, needs, ranks) for split in splits)]


def require_valid(tensors: Sequence[Tensor], needs: Needs, ranks: int) -> None:
    uneven: dict[tuple[str, int], list[str]] = {}
    for tensor in tensors:
        if tensor.split and not divides(tensor.split, needs, ranks):
            uneven.setdefault((tensor.split.label, tensor.split.units), []).append(tensor.name)
    if uneven:
        sizes = some(list(map(str, valid_sizes(tensors, needs))), most=16)
        problems = [f"{label} is {units}, in {some_names(names, 2)}" for (label, units), names in uneven.items()]
        raise UsageError(f"--tp {ranks} does not divide this model evenly. Sizes that do: {sizes}.", problems)


def split_as_saved(
    tensors: Sequence[Tensor], shardings: Mapping[str, Mapping[str, Any] | None], mesh_axis: str
) -> list[Tensor]:
    """Cuts each tensor where training cut its array along one axis of the device mesh."""
    axes = {axis for sharding in shardings.values() for axis in (sharding or {}).get("mesh", ())}
    if mesh_axis not in axes:
        choices = f"--tp-axis can be: {', '.join(sorted(axes))}." if axes else "It was saved without a mesh."
        raise UsageError(
            f"The mapping names no axes to split, and the checkpoint has no mesh axis {mesh_axis!r} to follow. "
            f"{choices} Or name the axes with `tp:` in a mapping."
        )
    split = [replace(tensor, split=_saved_split(tensor, shardings, mesh_axis)) for tensor in tensors]
    if not any(tensor.split for tensor in split):
        raise UsageError(f"No exported array was sharded along the mesh axis {mesh_axis!r}. Give another --tp-axis.")
    return split


def _saved_split(tensor: Tensor, shardings: Mapping[str, Mapping[str, Any] | None], mesh_axis: str) -> Split | None:
    for move in tensor.moves[:1]:
        dims = [dim for dim, names in mesh_axes(shardings[move.array]).items() if mesh_axis in names]
        if axes := [axis for axis in move.axes if axis.source_dim in dims]:
            outer = max(axes, key=lambda axis: axis.source_step)
            if outer.size * abs(outer.target_step) != tensor.shape[outer.target_dim]:
                raise UsageError(
                    f"{move.array} was sharded along a dimension that becomes the inner part of one in {tensor.name}, "
                    "so a rank's share is no single piece. Use --mapping raw, or name the axes with `tp:` in a mapping."
                )
            return Split(outer.target_dim, outer.size, f"dimension {outer.source_dim} of the stored array")
    return None
