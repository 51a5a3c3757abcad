"""Whether a mapping was written for a checkpoint's weights as version 0.1.0 saw them.

That version kept pmap's axis, and named some weights otherwise. Mappings that users have stored rely on both.
"""

from converters.mapping.language.spec import Spec
from converters.mapping.resolve.matching import Matching, match
from converters.weights.selection import Selection

NOTICE = "The mapping has the names and shapes that version 0.1.0 gave these weights, so they are read that way."


def is_written_for(spec: Spec, former: Selection, current: Selection) -> bool:
    """A mapping that suits both equally gets the current weights."""
    then, now = match(spec, former), match(spec, current)
    if not then.fits:
        return False
    return not now.fits or (spec.is_generic and _taken_by_name(then) > _taken_by_name(now))


def _taken_by_name(matching: Matching) -> int:
    """A generic mapping fits anything, so only its rules without wildcards show what it was written for."""
    return sum(not choice[0].captures.wildcards for choice in matching.choices)
