"""How an array lay on the devices that saved it."""

from collections.abc import Mapping
from typing import Any


def mesh_axes(sharding: Mapping[str, Any] | None) -> dict[int, list[str]]:
    """The mesh axes that cut each dimension. A partition spec may be shorter than the array's rank."""
    spec = (sharding or {}).get("partition_spec") or []
    return {dim: [entry] if isinstance(entry, str) else entry or [] for dim, entry in enumerate(spec)}
