"""What becomes of the finished files when a run fails: they stay for the same command, unless it cannot succeed."""

from collections.abc import Iterator
from contextlib import contextmanager

from converters.errors import ConversionError
from converters.output.base import Destination, Kept
from converters.support.text import counted, printable, size_text


@contextmanager
def holding(destination: Destination, wait: bool) -> Iterator[None]:
    """Holds a destination. Whatever ends the run early then says where the finished files are."""
    try:
        with destination.held(wait):
            try:
                yield
            except ConversionError as error:
                if error.is_permanent:
                    destination.discard()
                raise
    except BaseException as error:
        if kept := destination.kept():
            _mention(kept, error)
        raise


def _mention(kept: Kept, error: BaseException) -> None:
    text = printable(
        f"Kept {counted(kept.files, 'finished file')} ({size_text(kept.nbytes)}) in {kept.place}. "
        "The same command goes on from there, and cleans up once it succeeds."
    )
    if isinstance(error, ConversionError):
        error.args = (f"{error} {text}",)
    else:
        error.add_note(text)
