"""Gathers tiles from an array's chunks, each of which is decoded once, from its start to its end."""

from collections.abc import Callable, Iterator
from functools import partial

from converters.core.boxes import Box, Shape, slab_shape
from converters.core.dtypes import Values
from converters.engine.budget import Budget
from converters.engine.buffers import shaped
from converters.engine.deliveries import Deliveries
from converters.engine.groups import Group
from converters.engine.routes import Route
from converters.engine.tasks import Lane, Task, Tile, Tools, slabs
from converters.sources.base import Array, Chunk, ChunkReader

# Gives the tasks that pass on a full tile with this box.
Drain = Callable[[Box], Iterator[Task]]


def decoding_lanes(deliveries: Deliveries, route: Route, budget: Budget, drain: Drain) -> Iterator[Lane]:
    """One lane for each group of chunks that a move reads from."""
    stream_bytes, stream_files = route.grouping.stream_bytes, route.grouping.stream_files
    for group in route.grouping.groups(route.cutting.group_shape):
        inside = group.box.overlap(deliveries.whole)
        if not deliveries.need(inside):
            continue
        tile_shape = _tile_shape(group.box.shape, inside.shape, route.cutting.tile_elements)
        open_chunks = group.chunk_count
        if tile_shape == group.box.shape:
            # Each chunk is opened, decoded and closed by one task.
            open_chunks = min(open_chunks, budget.workers, budget.chunks_at_once(stream_bytes, stream_files))
        decoder = _GroupDecoder(deliveries, route, group)
        yield Lane(
            tiles=decoder.tiles(tile_shape, drain),
            width=open_chunks,
            open_chunks=open_chunks * stream_files,
            stream_bytes=open_chunks * stream_bytes,
            close=decoder.close,
            shared=deliveries.array.shared,
        )


def _tile_shape(group: Shape, inside: Shape, elements: int) -> Shape:
    """A run of the group's part inside the array, widened to what its chunks hold past the edge.

    Such a tile meets each chunk in the elements that follow those of the tile before.
    """
    cell = slab_shape(inside, elements)
    for dim in reversed(range(len(cell))):
        if cell[dim] < inside[dim]:
            return (*cell[: dim + 1], *group[dim + 1 :])
    return group


class _Cursor:
    """A chunk that opens when it is first read, and is checked and closed after its last element."""

    def __init__(self, array: Array, chunk: Chunk) -> None:
        self._array, self._chunk = array, chunk
        self._reader: ChunkReader | None = None
        self.unread = chunk.box.size

    def read(self, values: Values) -> None:
        self._reader = self._reader or ChunkReader(self._array, self._chunk)
        self._reader.fill(values)
        self.unread -= values.size
        if not self.unread:
            self._reader.finish()
            self.close()

    def close(self) -> None:
        if self._reader:
            self._reader.close()
            self._reader = None


class _GroupDecoder:
    def __init__(self, deliveries: Deliveries, route: Route, group: Group) -> None:
        self._deliveries = deliveries
        self._chunks = route.grouping.chunks
        self._group = group
        # By the chunk's position. Only those that are begun and not ended.
        self._cursors: dict[int, _Cursor] = {}

    def tiles(self, shape: Shape, drain: Drain) -> Iterator[Tile]:
        deliveries = self._deliveries
        for box in self._group.box.cut(shape):
            inside = box.overlap(deliveries.whole)
            yield Tile(deliveries.array.name, inside.shape, deliveries.dtype, self._gather(box, inside), drain(inside))

    def close(self) -> None:
        for cursor in self._cursors.values():
            cursor.close()

    def _gather(self, box: Box, inside: Box) -> Iterator[Task]:
        """One task for each chunk that meets the box, unless no move reads from that chunk."""
        for position in self._group.members():
            chunk = self._chunks[position]
            piece = chunk.box.overlap(box)
            if not piece.size:
                continue
            if position not in self._cursors:
                if not self._deliveries.need(chunk.box):
                    continue
                self._cursors[position] = _Cursor(self._deliveries.array, chunk)
            yield partial(self._decode, position, piece, inside)

    def _decode(self, position: int, piece: Box, tile: Box, tools: Tools, values: Values) -> None:
        cursor = self._cursors[position]
        stored_dtype, arithmetic = self._deliveries.array.dtype, self._deliveries.arithmetic
        converts = bool(arithmetic) or stored_dtype != values.dtype
        for slab in slabs(piece, stored_dtype, len(tools.buffer)):
            if tools.is_stopped():
                return
            kept = slab.overlap(tile)
            target = values[kept.within(tile)]
            if kept == slab and target.flags.c_contiguous and not converts:
                cursor.read(target)
            else:
                decoded = shaped(tools.buffer, slab.shape, stored_dtype)
                cursor.read(decoded)
                tools.kernel.transfer(target, decoded[kept.within(slab)], arithmetic)
        if not cursor.unread:
            del self._cursors[position]
