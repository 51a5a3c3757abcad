"""The names that training code gives to things other than weights, as an item or as a subtree."""

import re

_AVERAGE = re.compile(
    r"((params|model|state|weights)_)?ema(_(params|model|state|weights|variables|batch_stats))?|avg_params"
)
_OPTIMIZER = re.compile(r"(?:\w{1,20}_)?(?:opt|optim|optimi[sz]er)_states?(?:_\w{1,20})?|opt|optim|_?optimi[sz]er")


def is_average_name(key: str) -> bool:
    return bool(_AVERAGE.fullmatch(key))


def is_optimizer_name(key: str) -> bool:
    return bool(_OPTIMIZER.fullmatch(key))
