"""What each array of a checkpoint is for."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from converters.sources import Array
from converters.weights.subtrees import Path, Subtree

TRAINING_STATE = "training state"
MOVING_AVERAGE = "moving average"


@dataclass
class Roles:
    # By their path without wrappers. Several arrays may share one, which is reported if it matters.
    weights: Subtree = field(default_factory=list)
    state: list[Array] = field(default_factory=list)
    # The floats in `state` that only their place marks as such.
    doubtful: list[Array] = field(default_factory=list)
    # By the stored name of the weight that each follows.
    averages: dict[str, Array] = field(default_factory=dict)
    # The weights themselves were saved as a moving average.
    is_average: bool = False
    # By stored name, the paths that arrays were given in place of their stored ones, wrappers included.
    moved: dict[str, Path] = field(default_factory=dict)
    # By stored name, the names that weights had before they were moved or unboxed. Users' mappings may have them.
    former_names: dict[str, str] = field(default_factory=dict)
    # False if the arrays' places alone gave these roles, as they always did in version 0.1.0.
    is_refined: bool = False
    notices: list[str] = field(default_factory=list)

    def use(self, arrays: Mapping[str, Array]) -> None:
        """Puts these arrays in the place of those with the same stored names."""
        self.weights = [(path, arrays[array.name]) for path, array in self.weights]
        self.state = [arrays[array.name] for array in self.state]
        self.averages = {weight: arrays[average.name] for weight, average in self.averages.items()}

    def non_weights(self) -> dict[str, str]:
        """From the stored name of each array that is no weight to TRAINING_STATE or MOVING_AVERAGE."""
        state = {array.name: TRAINING_STATE for array in self.state}
        averages = {array.name: MOVING_AVERAGE for array in self.averages.values()}
        return state | averages
