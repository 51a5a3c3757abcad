"""The errors that users see. Each carries the command's exit status."""

from collections.abc import Sequence

from converters.support.text import printable

_MOST_LISTED = 30


class ConversionError(Exception):
    """Base of every error that the library raises on purpose."""

    exit_status = 1

    def __init__(self, message: str, problems: Sequence[str] = (), *, is_permanent: bool = False) -> None:
        # Set if the same command can never get past this, so that an export's finished files are of no use.
        self.is_permanent = is_permanent
        lines = [message, *(f"  - {problem}" for problem in problems[:_MOST_LISTED])]
        if len(problems) > _MOST_LISTED:
            lines.append(f"  ... and {len(problems) - _MOST_LISTED} more")
        super().__init__(printable("\n".join(lines)))


class VerificationError(ConversionError):
    """An export differs from its manifest, its source or the expected logits."""


class UsageError(ConversionError):
    """An option is wrong or missing."""

    exit_status = 2


class MappingError(UsageError):
    """A mapping or a config is unreadable, or does not fit the checkpoint."""


class SourceError(ConversionError):
    """The checkpoint is missing or damaged."""

    exit_status = 3


class OutputError(ConversionError):
    """The output cannot be written."""

    exit_status = 4


def reason(error: BaseException) -> str:
    """What went wrong in a library's exception, without its error number or source locations."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return text.split(" [source locations", 1)[0][:400]
