"""TensorFlow checkpoints and SavedModel variables."""

from converters.sources.base import Run
from converters.sources.tensorflow.steps import find_run
from converters.storage import Location


class TensorFlow:
    command = "tf2hf"
    generic_mapping = "tensorflow"

    def find(self, location: Location) -> Run | None:
        return find_run(location)
