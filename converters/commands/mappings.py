"""`convert mapping list` and `convert mapping show`."""

from converters.mapping.language import catalog
from converters.planning.options import PathLike


def list_mappings() -> dict[str, str]:
    """The installed mappings: each one's description, by its name."""
    return {name: catalog.load(name).description for name in catalog.names()}


def show_mapping(mapping: PathLike, *, resolved: bool = False) -> str:
    """A mapping's YAML as it is written, or with `resolved`, merged with all that it extends."""
    if resolved:
        return catalog.resolved_text(mapping)
    return catalog.text(mapping)
