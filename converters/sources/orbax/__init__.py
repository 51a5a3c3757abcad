"""Orbax checkpoints of every generation, Flax's msgpack files, T5X and big_vision."""

from converters.sources.base import Run
from converters.sources.orbax import big_vision
from converters.sources.orbax.steps import find_run
from converters.storage import Location


class Orbax:
    command = "orbax2hf"
    generic_mapping = "flax"

    def find(self, location: Location) -> Run | None:
        return big_vision.find_run(location) or find_run(location)
