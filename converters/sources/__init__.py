"""Finds and opens checkpoints of every format that a source plugin knows."""

from converters.sources.base import Array, Checkpoint, Chunk, Run, Source, Step
from converters.sources.selection import Found, find

__all__ = ["Array", "Checkpoint", "Chunk", "Found", "Run", "Source", "Step", "find"]
