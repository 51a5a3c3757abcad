"""`convert mapping draft`: a first mapping for a checkpoint that no family fits."""

from typing import Any

from converters import sources
from converters.mapping.language import catalog
from converters.mapping.resolve.draft import draft as draft_text
from converters.mapping.resolve.matching import match
from converters.planning.options import Options, PathLike
from converters.storage import locate
from converters.weights import selection


def draft(src: PathLike, **keywords: Any) -> str:
    """What the generic mapping would do to a checkpoint, as YAML to edit. Takes `step`, `item` and `ignore`."""
    options = Options.parse(keywords, "draft")
    found = sources.find(locate(src))
    step, _ = found.step(options.step)
    checkpoint = step.open(options.item, False)
    selected = selection.select(checkpoint, ema=False, ignore=options.ignore, as_stored=False)
    generic = catalog.load(found.generic_mapping(checkpoint))
    return draft_text(match(generic, selected))
