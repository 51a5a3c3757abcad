"""A batch's destination, such as exports/{step} or exports/step-{step:06d}."""

import re

from converters.errors import UsageError
from converters.planning.steps import Label
from converters.sources import Run
from converters.storage import locate
from converters.support.text import natural_order, some

# Anything that str.format would take for a use of `step`. Other braces are part of the path.
_FIELD = re.compile(r"\{step(?:[:!.\[][^{}]*)?\}")
# The uses that are allowed: leading zeros, and a fixed number of decimals.
_ALLOWED = re.compile(r"\{step(?::(?P<format>(0[0-9]{1,2})?(d|\.[0-9]f)?))?\}")
_NUMBER = r"([0-9]{1,30}(?:\.[0-9]{1,30})?)"


class Template:
    def __init__(self, text: str) -> None:
        self._text = text
        fields = _FIELD.findall(text)
        if not fields:
            raise UsageError("The destination needs {step} in it, as in 'exports/{step}'.")
        for field in fields:
            if not _ALLOWED.fullmatch(field):
                raise UsageError(
                    f"The destination cannot have {field}. Write {{step}}, or {{step:06d}} for leading zeros."
                )

    def filled(self, label: Label) -> str:
        """The destination of one step."""
        return str(locate(_ALLOWED.sub(lambda field: _formatted(label, field), self._text)))

    def rollback_notices(self, run: Run) -> list[str]:
        """Names the exports past the run's last step. After a rollback they still look like the newest."""
        location = locate(self._text)
        around_fields = _FIELD.split(location.name)
        if len(around_fields) == 1:
            return []
        pattern = re.compile(_NUMBER.join(map(re.escape, around_fields)))
        last_step = max(step.number or 0 for step in run.steps)
        later = []
        for name in sorted(location.parent.entries(), key=natural_order):
            match = pattern.fullmatch(name)
            if match and float(match[1]) > last_step:
                later.append(name)
        if not later:
            return []
        return [f"{location.parent} has exports past the run's last step, as after a rollback: {some(later)}."]


def _formatted(label: Label, field: re.Match[str]) -> str:
    number_format = field["format"]
    if not number_format:
        return str(label)
    if isinstance(label, str):
        raise UsageError(f"{field[0]} needs a number, but the step {label} goes by its name. Write {{step}} instead.")
    if isinstance(label, float) and number_format.endswith("d"):
        raise UsageError(f"{field[0]} needs a whole number, but there is a step {label}. Write {{step}} instead.")
    return format(label, number_format)
