"""One step of a run, opened as the options say."""

from collections.abc import Sequence
from dataclasses import dataclass

from converters.errors import SourceError, UsageError
from converters.output.origin import BaseRecord, SourceRecord
from converters.planning import averaging
from converters.planning.lora.base import with_base
from converters.planning.options import Options
from converters.sources import Checkpoint, Found, Step
from converters.sources.base import SeveralItems
from converters.storage import Location


@dataclass(frozen=True)
class OpenStep:
    """One step of a run, with the item that the options choose opened."""

    checkpoint: Checkpoint
    record: SourceRecord
    # The mapping to use when no family is near.
    generic_mapping: str
    # Where the user said that the run is.
    source: Location
    base: BaseRecord | None = None

    @classmethod
    def of(cls, found: Found, step: Step, options: Options, averaged: Sequence[str] = ()) -> "OpenStep":
        """With --average, the mean that ends at the step. `averaged` names the steps of a mean that was recorded."""
        window = averaging.Window.named(found, averaged) if averaged else None
        if window is None and options.average:
            window = averaging.window_of(found, step, options.average)
        checkpoint = averaging.open_mean(window, options) if window else _open(step, options)
        if not checkpoint.arrays:
            raise SourceError(f"{checkpoint.folder} holds no arrays, so there are no weights to export.")
        base = None
        if options.base:
            checkpoint, base = with_base(checkpoint, found.location, options.base, options.quiet)
        names = tuple(each.name for each in window.steps) if window else ()
        record = SourceRecord(step.name, checkpoint.item, checkpoint.fingerprint(), names)
        return cls(checkpoint, record, found.generic_mapping(checkpoint), found.location, base)


def _open(step: Step, options: Options) -> Checkpoint:
    try:
        return step.open(options.item, options.ema)
    except SeveralItems as error:
        if not options.lora or options.base:
            raise
        raise UsageError(
            f"{error} That must be the one with the LoRA factors. If another has their weights, give its folder, "
            "which lies in the step's, as --base."
        ) from error
