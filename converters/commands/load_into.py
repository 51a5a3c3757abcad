"""`converters.load_into`: fills a PyTorch module from a checkpoint, with no files in between."""

from dataclasses import dataclass
from typing import Any

from converters import sources
from converters.errors import UsageError
from converters.mapping.language import yaml_file
from converters.planning import like
from converters.planning.locating import locate_source
from converters.planning.options import Options, PathLike
from converters.support.refusals import explaining_refusals
from converters.support.reporting import Reporter
from converters.support.text import printable


@dataclass(frozen=True)
class Loaded:
    """What converters.load_into returns."""

    # The YAML of the mapping that was found. Saved to a file, it serves as `mapping=`.
    mapping: str
    # The error on the example, or None without one.
    error: float | None
    forward_passes: int
    notices: tuple[str, ...]

    def as_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def __str__(self) -> str:
        return printable("\n".join(self.notices))


def load_into(module: Any, src: PathLike, **keywords: Any) -> Loaded:
    """Finds the mapping as `like=` does, and loads the weights strictly. If that fails, the module is unchanged.

    Takes `example`, `tolerance`, `step`, `average`, `item`, `ema`, `ignore` and `quiet`.
    """
    if not hasattr(module, "load_state_dict"):
        raise UsageError(f"load_into fills a torch.nn.Module, not a {type(module).__name__}.")
    options = Options.parse({**keywords, "like": module}, "load_into")
    with explaining_refusals():
        solution = like.solve(sources.find(locate_source(src, is_quiet=options.quiet)), options)
        solution.finder.load(solution.found)
    module.load_state_dict(solution.twin.module.state_dict(), strict=True)
    found = solution.found
    Reporter(options.quiet).notices(found.notices)
    return Loaded(yaml_file.as_text(found.document), found.error, found.forward_passes, found.notices)
