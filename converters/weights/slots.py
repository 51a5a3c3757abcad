"""Recognises what a TensorFlow 1 optimizer keeps, such as the slot `dense/kernel/Adam` of `dense/kernel`."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping

from converters.sources import Array
from converters.support import limits
from converters.weights.subtrees import Path

_KNOWN_SLOT = re.compile(
    r"(Adam|Nadam|Adamax|Adagrad|Adadelta|Adafactor|Ftrl|LAMB|LARS|Momentum|Optimizer|ProximalAdagrad|RMSProp)\w*"
    r"|adam_[mv]|adafactor_\w+|[mv]|vhat|momentum|accumulator|rms|biased|local_step"
)
_AVERAGE_SLOT = "ExponentialMovingAverage"
# A scope may have a variable's name, so these are weights even below one.
_WEIGHT = re.compile(r"kernel|weights?|bias(es)?|gamma|beta|scale|offset|embeddings?|mask|[wb]", re.IGNORECASE)

# The single numbers of Adam and of loss scaling.
_NUMBER = re.compile(r"(beta[12]_power|current_loss_scale|good_steps|bad_steps)(_[0-9]+)?")
# Keras's optimizers keep theirs in a scope, as in `training/Adam/decay`.
_NUMBER_IN_SCOPE = re.compile(r"iter|iterations|learning_rate|lr|decay|momentum|rho|beta_[12]")


class Slots:
    def __init__(self, variables: Mapping[Path, Array]) -> None:
        # The stored names of the optimizer's variables.
        self.state = {array.name for path, array in variables.items() if not array.shape and _is_number(path, array)}
        # From each moving average's stored name to its weight's.
        self.averaged: dict[str, str] = {}
        self._variables = variables

        # For each name that no known optimizer gives: from the variable's path to its possible slot.
        unknown: dict[str, dict[Path, Array]] = defaultdict(dict)
        for path, owner in self._owners().items():
            slot, name = variables[path], path[-1]
            if name == _AVERAGE_SLOT:
                self.averaged[slot.name] = variables[owner].name
            elif self._is_known_slot(path):
                self.state.add(slot.name)
            elif slot.shape == variables[owner].shape and not _WEIGHT.fullmatch(name):
                unknown[name][owner] = slot
        if unknown:
            self._add_those_of_whole_layers(unknown)

    def _owners(self) -> dict[Path, Path]:
        """From each variable that is named after another one to that one. A scope may have been put in front."""
        last_keys = {path[-1] for path in self._variables}
        owners = {}
        for path, array in self._variables.items():
            if len(path) < 2 or path[-2] not in last_keys or "/" not in array.name:
                continue
            for scope_depth in range(min(len(path) - 1, limits.NESTING)):
                if path[scope_depth:-1] in self._variables:
                    owners[path] = path[scope_depth:-1]
                    break
        return owners

    def _is_known_slot(self, path: Path) -> bool:
        # Adam's `v` comes with an `m`. A lone one is attention's.
        if path[-1] == "v":
            return (*path[:-1], "m") in self._variables
        return bool(_KNOWN_SLOT.fullmatch(path[-1]))

    def _add_those_of_whole_layers(self, unknown: Mapping[str, Mapping[Path, Array]]) -> None:
        """An optimizer keeps a slot for all that a layer learns. What only the kernel has is a part of the layer."""
        learned = Counter(path[:-1] for path in self._variables if _WEIGHT.fullmatch(path[-1]))
        for slots in unknown.values():
            with_slot = Counter(owner[:-1] for owner in slots)
            if all(count >= learned[layer] for layer, count in with_slot.items()):
                self.state.update(slot.name for slot in slots.values())


def _is_number(path: Path, array: Array) -> bool:
    is_in_scope = "/" in array.name and path[0].startswith("training")
    return bool(_NUMBER.fullmatch(path[-1]) or (is_in_scope and _NUMBER_IN_SCOPE.fullmatch(path[-1])))
