"""What is said of an export that is skipped because it is already there."""

from converters.engine import non_finite
from converters.errors import SourceError
from converters.output.manifest import Manifest
from converters.planning.options import Options
from converters.storage import Location


def notices_of_skipped(earlier: Manifest, folder: Location, options: Options) -> tuple[str, ...]:
    """What the manifest says of NaN and infinity still holds. With --non-finite error, it is raised."""
    findings = earlier.non_finite
    if not findings:
        return ()
    if options.non_finite == "error":
        raise SourceError(
            f"{non_finite.describe(findings)} An earlier run has already exported the step to {folder}. "
            "Remove that export, or give --non-finite notice to accept it."
        )
    return (non_finite.notice(findings),)
