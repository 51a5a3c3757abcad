"""Whether the export in a folder is the one that a request would write, so that a batch may skip the step.

It is if the user's inputs are the same, whichever release wrote it, or if other inputs give the same outcome.
Neither test reads array data.
"""

from converters.errors import ConversionError, SourceError, UsageError
from converters.mapping.language import catalog
from converters.output import manifest
from converters.output.manifest import Manifest
from converters.planning import identity
from converters.planning.existing import first_release
from converters.planning.open_step import OpenStep
from converters.planning.planner import Planned
from converters.planning.request import Request
from converters.storage import Location


def export_of_same_inputs(folder: Location, step: OpenStep, request: Request) -> Manifest | None:
    """The manifest of the export in the folder, if that is whole and was made from what the user gives now."""
    earlier = _whole_export(folder)
    if earlier is None or earlier.origin.source != step.record:
        return None
    try:
        if earlier.origin.is_of_first_release:
            is_same = request.run is None and first_release.has_same_inputs(folder, earlier, step, request)
        else:
            is_same = earlier.origin.inputs == _hash_of_inputs(earlier, step, request)
    except ConversionError:
        return None  # If the fault lies in the request, planning the step reports it.
    return earlier if is_same else None


def export_of_same_outcome(folder: Location, planned: Planned) -> Manifest | None:
    """The manifest of the export in the folder, if that is whole and holds what the plan would write."""
    earlier = _whole_export(folder)
    return earlier if earlier and earlier.origin.recipe == planned.origin.recipe else None


def _whole_export(folder: Location) -> Manifest | None:
    try:
        earlier = manifest.read(folder)
    except (SourceError, UsageError):
        return None
    return earlier if earlier.is_whole_in(folder) else None


def _hash_of_inputs(earlier: Manifest, step: OpenStep, request: Request) -> str:
    # The mapping that was detected then still counts, even if a later release would detect another.
    spec = request.spec or catalog.recorded(earlier.origin.mapping.name, None)
    request = request.for_checkpoint(step.checkpoint)
    return identity.hash_of_inputs(step.record, request, spec, request.files_for(spec, step.checkpoint))
