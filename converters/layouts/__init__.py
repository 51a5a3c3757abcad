"""Consumers. A layout rewrites a model's tensors as the files that one consumer loads; it does no I/O."""

from collections.abc import Sequence
from typing import Protocol

from converters.core.tensors import File, Needs, Tensor
from converters.writers import Writer


class Layout(Protocol):
    """Entry-point group: ckpt_convert.layouts."""

    # False if the consumer knows tensors only by a family's own names, which the mapping must then give.
    takes_any_model: bool
    # What users should know before they rely on it.
    caveat: str | None

    def files(
        self, tensors: Sequence[Tensor], needs: Needs, rank: int, ranks: int, writer: Writer, shard_size: int
    ) -> list[File]:
        """The files of one rank. Every split is known to divide."""
