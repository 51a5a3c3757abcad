"""Pairs the moving averages of a Keras optimizer with their weights, where the variables have names."""

from collections import Counter
from collections.abc import Mapping, Sequence

Path = tuple[str, ...]


class AverageNames:
    """The average of `net/fc/kernel` is `net_fc_kernel_average` in Keras 3, and `average/net/fc/kernel` in Keras 2."""

    def __init__(self, weights: Mapping[str, Path]) -> None:
        """Takes the path that Keras gave each weight, by the weight's stored name."""
        flattened = {name: "_".join(path) for name, path in weights.items()}
        uses = Counter(flattened.values())
        self._weights = {flat: name for name, flat in flattened.items() if uses[flat] == 1}

    def weight_of(self, optimizer_variable: Sequence[str]) -> str | None:
        """The stored name of the weight whose average this is."""
        if optimizer_variable[-1].endswith("_average"):
            return self._weights.get(optimizer_variable[-1].removesuffix("_average"))
        if "average" in optimizer_variable:
            return self._weights.get("_".join(optimizer_variable[optimizer_variable.index("average") + 1 :]))
        return None
