"""`convert mapping draft`: a first mapping for a checkpoint that no family fits."""

from typing import Any

from converters import sources
from converters.mapping.language import catalog, yaml_file
from converters.mapping.resolve.draft import draft as draft_text
from converters.mapping.resolve.matching import match
from converters.planning import averaging, like
from converters.planning.locating import locate_source
from converters.planning.open_step import OpenStep
from converters.planning.options import Options, PathLike
from converters.planning.request import Request
from converters.planning.selecting import weights_of
from converters.support import limits
from converters.support.reporting import Reporter
from converters.support.text import size_text


def draft(src: PathLike, **keywords: Any) -> str:
    """What the generic mapping would do to a checkpoint, as YAML to edit. With `like`, the mapping that is found.

    Also takes `example`, `tolerance`, `step`, `average`, `item`, `ema`, `ignore` and `quiet`.
    """
    options = Options.parse(keywords, "draft")
    found = sources.find(locate_source(src, is_quiet=options.quiet))
    if options.like is not None:
        return _found_from_twin(found, options)
    step, _ = averaging.last_step(found, options)
    checkpoint = OpenStep.of(found, step, options).checkpoint
    selected = weights_of(checkpoint, Request.of(options))
    generic = catalog.load(found.generic_mapping(checkpoint))
    return draft_text(match(generic, selected))


def _found_from_twin(source: sources.Found, options: Options) -> str:
    mapping = like.solve(source, options).found
    text, notices = yaml_file.as_text(mapping.document), list(mapping.notices)
    if len(text) > limits.SETTINGS_BYTES:
        notices.append(
            f"The draft is larger than the {size_text(limits.SETTINGS_BYTES)} that --mapping reads. "
            "Register the twin's large buffers with persistent=False, or export with --like."
        )
    Reporter(options.quiet).notices(notices)
    return text
