"""Keras's files: .keras, zipped or not, .weights.h5, whole or in shards, and the older .h5."""

from converters.sources.base import Run
from converters.sources.keras.steps import find_run
from converters.storage import Location


class Keras:
    command = "export"
    generic_mapping = "tensorflow"

    def find(self, location: Location) -> Run | None:
        return find_run(location)
