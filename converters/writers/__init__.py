"""File formats. A writer says where each tensor's bytes go, and what surrounds them; it does no I/O."""

from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple, Protocol

from converters.core.tensors import File


class Placement(NamedTuple):
    # In the order of the file's tensors.
    offsets: tuple[int, ...]
    size: int


class Writer(Protocol):
    """Entry-point group: ckpt_convert.writers."""

    # An unsplit model's file is called stem + suffix.
    stem: str
    suffix: str

    @property
    def dtypes(self) -> Container[str]:
        """The names of the dtypes that the format has."""

    def place(self, file: File) -> Placement: ...

    def frame(self, file: File, checksums: Sequence[int]) -> Iterable[tuple[int, bytes]]:
        """Every byte that is not a tensor's, by offset, given each tensor's CRC-32."""
