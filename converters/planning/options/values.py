"""Parsers for the values of options.

Each takes the option's flag, for its messages, and the value: text from the command line, or whatever a program gave.
"""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from converters.errors import UsageError

Parser = Callable[[str, Any], Any]

_DTYPES = {
    "bfloat16": ("bf16",),
    "float16": ("fp16", "f16", "half"),
    "float32": ("fp32", "f32"),
}
_SIZE = re.compile(
    r"\s*(?P<number>[0-9]{1,18}(\.[0-9]{0,18})?|\.[0-9]{1,18})\s*((?P<prefix>[kmgt])(?P<binary>i)?)?b?\s*", re.I
)
_LARGEST_NUMBER = 1_000_000_000
_POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_PYTHON_WORDS = {"True": True, "False": False, "None": None}


def _require_type(flag: str, value: object, kind: Any) -> None:
    """Only a program can give the wrong type, so the message names the keyword."""
    if not isinstance(value, kind):
        keyword = flag.removeprefix("--").replace("-", "_")
        raise UsageError(f"`{keyword}` cannot be {value!r}. See docs/library.md.")


def switch(flag: str, value: Any) -> bool:
    _require_type(flag, value, int)  # overwrite="false" must not count as true.
    return bool(value)


def text(flag: str, value: Any) -> str | None:
    """Empty text, as from an unset shell variable, leaves the default."""
    _require_type(flag, value, str)
    return value or None


def texts(flag: str, value: Any) -> tuple[str, ...]:
    """One text, or several."""
    _require_type(flag, value, Iterable)
    items = (value,) if isinstance(value, str) else tuple(value)
    for item in items:
        _require_type(flag, item, str)
    return items


def one_of(*choices: str, in_any_case: bool = False) -> Parser:
    def parse(flag: str, value: Any) -> Any:
        if in_any_case and isinstance(value, str):
            value = value.lower()
        if value not in choices:
            raise UsageError(f"{flag} takes {' or '.join(choices)}, not {value!r}.")
        return value

    return parse


def path(flag: str, value: Any) -> Any:
    _require_type(flag, value, str | os.PathLike)
    return value


def twin(flag: str, value: Any) -> Any:
    """FILE.py:NAME, or from a program the module itself or what builds it."""
    if not callable(value):
        _require_type(flag, value, str | os.PathLike)
    return value


def path_or_arrays(flag: str, value: Any) -> Any:
    _require_type(flag, value, str | os.PathLike | Mapping)
    return value


def path_or_values(flag: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        return as_json(flag.removeprefix("--"), value)
    return path(flag, value)


def step(flag: str, value: Any) -> str:
    return str(value)


def steps(flag: str, value: Any) -> str:
    """A choice of steps as the command line spells it. A program may give a list."""
    if isinstance(value, str) or not isinstance(value, Iterable):
        return str(value).strip()
    return ",".join(map(str, value))


def last_count(flag: str, steps: str) -> int | None:
    """The N of last:N. None for any other choice of steps."""
    first, colon, last = (part.strip() for part in steps.partition(":"))
    return count(f"{flag} last:N", last) if colon and first == "last" else None


def size(flag: str, value: Any) -> int:
    """A number of bytes. GB is 10⁹ of them and GiB is 2³⁰."""
    if match := _SIZE.fullmatch(str(value)):
        base = 1024 if match["binary"] else 1000
        power = _POWERS[(match["prefix"] or "").lower()]
        nbytes: int = round(float(match["number"]) * base**power)
        if nbytes >= 1:
            return nbytes
    raise UsageError(f"{flag} takes a size such as 500MB, 2GB or 1.5GiB, not {value!r}.")


def count(flag: str, value: Any) -> int:
    if not re.fullmatch("[0-9]{1,18}", str(value)) or int(value) == 0:
        raise UsageError(f"{flag} takes a positive whole number, not {value!r}.")
    return int(value)


def count_or_auto(flag: str, value: Any) -> int | Literal["auto"]:
    return "auto" if value == "auto" else count(flag, value)


def number(flag: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise UsageError(f"{flag} takes a number, not {value!r}.") from None


def positive_number(flag: str, value: Any) -> float:
    parsed = number(flag, value)
    if isinstance(value, bool) or not 0 < parsed < _LARGEST_NUMBER:
        raise UsageError(f"{flag} takes a positive number below {_LARGEST_NUMBER:,}, not {value!r}.")
    return parsed


def dtype(flag: str, value: Any) -> str:
    """NumPy's name for a float type. A program may also give torch.bfloat16 or numpy.float32."""
    spelling = str(getattr(value, "__name__", value)).lower().removeprefix("torch.")
    for name, short_names in _DTYPES.items():
        if spelling == name or spelling in short_names:
            return name
    raise UsageError(f"{flag} takes bf16, fp16 or fp32, not {value!r}.")


def settings(flag: str, value: Any) -> dict[str, Any]:
    """Config values, from KEY=VALUE texts or from a dictionary."""
    if isinstance(value, Mapping):
        return as_json(flag.removeprefix("--"), value)
    values = {}
    for setting in texts(flag, value):
        key, equals, spelling = (part.strip() for part in setting.partition("="))
        if not key or not equals:
            raise UsageError(f"{flag} takes KEY=VALUE, such as rope_theta=500000, not {setting!r}.")
        values[key] = _setting_value(f"{flag} {key}", spelling)
    return values


def _setting_value(setting: str, spelling: str) -> Any:
    """JSON, Python's spelling of a constant or of a long number, or else plain text."""
    if spelling in _PYTHON_WORDS:
        return _PYTHON_WORDS[spelling]
    if re.fullmatch("[1-9][0-9_]{0,30}", spelling):
        return int(spelling.replace("_", ""))
    try:
        return json.loads(spelling)
    except (ValueError, RecursionError):
        if spelling.startswith(("{", "[")):
            raise UsageError(f"The value of {setting} is not valid JSON. Use double quotes inside it.") from None
        return spelling


def as_json(keyword: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """A deep copy in JSON's own types, which shares nothing with the caller's."""
    try:
        return dict(json.loads(json.dumps(dict(values))))
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"`{keyword}` must hold only what JSON can: {error}.") from error
