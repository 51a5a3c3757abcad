"""Gives a setting's text the type of its default, as MaxText does, and shows values without giving secrets away."""

import math
import re
from collections.abc import Mapping
from typing import Any

from converters.mapping.resolve.config import privacy
from converters.planning.train_config.forms import Unusable, Written
from converters.planning.train_config.rules import rules

_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_NOTHING = ("", "none", "null", "~")
# The defaults that mean "off", which a file may also say with null.
_OFF: tuple[Any, ...] = (0, -1, "", [])
_LARGEST = 2**53
# A log shows a member of an enum by its class and name, as in DecoderBlockType.QWEN3.
_LOGGED_ENUM = re.compile(r"[A-Z][a-z]\w*\.([A-Z][A-Z0-9_]*)")
_PLAIN_WORD = re.compile(r"[A-Za-z0-9][\w.-]{0,31}|")
_ANOTHER_KEY = re.compile(r"\$\{([\w.]+)\}")


def typed(written: Written, default: Any) -> Any:
    """Raises ValueError with words that follow the key in a message, and that never hold the value."""
    if isinstance(written, Unusable):
        raise ValueError(written.value)
    is_nothing = isinstance(written, str) and written.strip().lower() in _NOTHING
    if is_nothing and default in _OFF and not isinstance(default, bool):
        return default
    if isinstance(default, list):
        return written if isinstance(written, list) else re.findall(r"""[^\s,'"\[\]()]+""", written)
    if isinstance(written, list):
        raise ValueError("must be one value, not a list")
    text = written.strip()
    if isinstance(default, bool):
        if text.lower() not in _TRUTH:
            raise ValueError("must be true or false")
        return _TRUTH[text.lower()]
    if isinstance(default, str):
        enum = _LOGGED_ENUM.fullmatch(text)
        name = enum[1].lower() if enum else text
        return rules().logged_names.get(name, name)
    return _number(text, is_whole=isinstance(default, int))


def _number(text: str, is_whole: bool) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not abs(number) < _LARGEST:
        raise ValueError("must be a number, such as 4096 or 1e-6")
    if is_whole and not number.is_integer():
        raise ValueError("must be a whole number")
    return int(number) if is_whole else number


def as_written(settings: Mapping[str, Any]) -> dict[str, Written]:
    """A preset or the defaults, as a file would have them."""
    return {key: value if isinstance(value, list) else str(value) for key, value in settings.items()}


def referred_key(written: Written) -> str | None:
    """The key in a value such as ${base_mlp_dim}, which stands for that setting's value."""
    reference = _ANOTHER_KEY.fullmatch(written) if isinstance(written, str) else None
    return reference[1] if reference else None


def shown(value: Any) -> str:
    """A typed value for a message. Text is withheld unless it is a short word, as it may be a path or a token."""
    if isinstance(value, list):
        return f"[{', '.join(map(shown, value[:8]))}]"
    if isinstance(value, str):
        is_plain = _PLAIN_WORD.fullmatch(value) and not privacy.is_secret("", value) and not value.startswith("hf_")
        return (value or '""') if is_plain else "(not shown)"
    return str(value).lower().removesuffix(".0")
