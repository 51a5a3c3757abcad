"""Tensors that are the same as others, such as a head that shares the embedding."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from converters.core.tensors import Tensor
from converters.mapping.language.layouts import Tie
from converters.mapping.language.spec import Spec


def all_true(keys: Sequence[str], config: Mapping[str, Any]) -> bool:
    """Whether a `when` holds."""
    return all(config.get(key) is True for key in keys)


def in_force(spec: Spec, config: Mapping[str, Any]) -> list[Tie]:
    return [tie for tie in spec.ties if all_true(tie.when, config)]


def problems(ties: Sequence[Tie], tensors: Sequence[Tensor]) -> Iterator[str]:
    names = {tensor.name for tensor in tensors} if ties else set()
    for tie in ties:
        if tie.copy in names:
            yield (
                f"{tie.copy} is written, but the config ties it to {tie.original}, so loaders would ignore it. "
                "Put its rule into the `optional` group that unties it, such as `head`"
            )
        elif tie.is_written and tie.original not in names:
            yield f"{tie.where}: {tie.copy} is the same as {tie.original}, which no rule gives"


def with_copies(ties: Sequence[Tie], tensors: Sequence[Tensor]) -> list[Tensor]:
    """The tensors, with each copy that is to be written just behind its original."""
    copies: dict[str, list[str]] = {}
    for tie in ties:
        if tie.is_written:
            copies.setdefault(tie.original, []).append(tie.copy)
    result = []
    for tensor in tensors:
        result.append(tensor)
        for name in copies.get(tensor.name, ()):
            result.append(replace(tensor, name=name))
    return result
