"""Refuses a model that the chosen format, or the output folder, cannot hold."""

from collections.abc import Iterable, Sequence

from converters.core import dtypes
from converters.core.tensors import Tensor
from converters.errors import MappingError, UsageError
from converters.output import manifest
from converters.planning.model_files import CONFIG
from converters.support.text import fold
from converters.writers import Writer


def require_writable(tensors: Sequence[Tensor], writer: Writer, format_name: str) -> None:
    if not tensors:
        raise UsageError(
            "No weights are left to export. `--mapping raw` takes every array; `convert inspect` lists them."
        )
    _require_known_dtypes(tensors, writer, format_name)
    _require_unicode_names(tensors)


def _require_known_dtypes(tensors: Sequence[Tensor], writer: Writer, format_name: str) -> None:
    unwritable = [tensor for tensor in tensors if dtypes.name(tensor.dtype) not in writer.dtypes]
    if unwritable:
        groups = fold(unwritable, lambda tensor: tensor.name, lambda tensor: tensor.dtype)
        raise UsageError(
            f"The {format_name} format has no dtype for these. Leave them out with --ignore, or try another "
            "--format; converters.open_checkpoint reads them all.",
            [f"{label} is {dtypes.name(group[0].dtype)}" for label, group in groups],
        )


def _require_unicode_names(tensors: Sequence[Tensor]) -> None:
    for tensor in tensors:
        try:
            tensor.name.encode()
        except UnicodeEncodeError:
            raise UsageError(
                f"The name {tensor.name} is not valid Unicode. Rename it in a mapping, or --ignore it."
            ) from None


def require_free_names(copied: Iterable[str], written: Iterable[str]) -> None:
    """No copied file, such as a vocabulary, may take the name of one that the export writes itself."""
    taken = {*written, CONFIG, *manifest.OWN_FILES}
    if clashing := taken.intersection(copied):
        raise MappingError(f"The mapping copies a file to {min(clashing)}, a name that the export itself needs.")
