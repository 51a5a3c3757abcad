"""All that a plugin may import, besides the errors. docs/plugins.md shows how to write one."""

from converters.core.boxes import Box
from converters.core.tensors import File, Needs, Tensor
from converters.layouts import Layout
from converters.layouts.ranks import of_rank
from converters.sources.base import Array, Checkpoint, Chunk, Run, Source, Step
from converters.storage import Location, locate
from converters.writers import Placement, Writer

__all__ = [
    "Array",
    "Box",
    "Checkpoint",
    "Chunk",
    "File",
    "Layout",
    "Location",
    "Needs",
    "Placement",
    "Run",
    "Source",
    "Step",
    "Tensor",
    "Writer",
    "locate",
    "of_rank",
]
