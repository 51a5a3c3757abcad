"""Recognises a setting of the model that is written in a way that MaxText does not take, so that it is never lost."""

import re
from functools import cache

from converters.planning.train_config.rules import rules


def setting_meant_by(name: str) -> str | None:
    """The setting that a name stands for, whatever its section, capitals, hyphens and dashes."""
    return _by_letters().get(_letters(name))


@cache
def _by_letters() -> dict[str, str]:
    return {_letters(key): key for key in (*rules().defaults, *rules().of_transformers)}


def _letters(name: str) -> str:
    innermost = name.rpartition(".")[2].removeprefix("M_")
    return re.sub(r"[^a-z0-9]", "", innermost.lower())
