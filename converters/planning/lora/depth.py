"""Points out a base that may be a deeper model than the one that was tuned, which no shape shows."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_FIRST_NUMBER = re.compile(r"(?P<stack>\D*)(?P<layer>[0-9]{1,9})(?P<inside>.*)")


class _InLayer(NamedTuple):
    # Such as `model.layers.`, 3 and `.mlp.up_proj.weight`.
    stack: str
    layer: int
    inside: str


def notices(tuned_names: Iterable[str], base_names: Iterable[str]) -> Iterator[str]:
    """A notice for each stack whose first layers all have factors, while later ones of their kind have none."""
    tuned = list(_in_layers(tuned_names))
    kinds = {(name.stack, name.inside) for name in tuned}
    with_factors = _layers_by_stack(tuned)
    of_base = _layers_by_stack(name for name in _in_layers(base_names) if (name.stack, name.inside) in kinds)
    for stack, layers in of_base.items():
        last = max(with_factors[stack])
        without = layers - with_factors[stack]
        if without and min(without) > last:
            yield (
                f"The factors end at {stack}{last}, but --base goes on to {stack}{max(without)}. "
                "Unless the run tuned only its first layers, this is not the model that was tuned."
            )


def _in_layers(names: Iterable[str]) -> Iterator[_InLayer]:
    for found in filter(None, map(_FIRST_NUMBER.fullmatch, names)):
        yield _InLayer(found["stack"], int(found["layer"]), found["inside"])


def _layers_by_stack(names: Iterable[_InLayer]) -> dict[str, set[int]]:
    layers = defaultdict(set)
    for name in names:
        layers[name.stack].add(name.layer)
    return layers
