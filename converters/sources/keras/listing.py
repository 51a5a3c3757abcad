"""What reading either of Keras's two layouts gives."""

from typing import NamedTuple

from converters.sources.base import Array


class Listing(NamedTuple):
    arrays: list[Array]
    notices: tuple[str, ...] = ()
    # Set if the file may hold moving averages that cannot be paired with their weights.
    why_no_averages: str | None = None
