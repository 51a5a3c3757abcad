"""Orbax checkpoints of every generation, Flax's msgpack files and T5X."""

from converters.sources.base import Run
from converters.sources.orbax.steps import find_run
from converters.storage import Location


class Orbax:
    command = "orbax2hf"
    generic_mapping = "flax"

    def find(self, location: Location) -> Run | None:
        return find_run(location)
