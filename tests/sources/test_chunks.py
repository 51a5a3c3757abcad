"""An array's chunks: their order, and the bytes that reading them takes."""

import numpy as np
import pytest
import tensorstore

import converters
from converters.core.boxes import Box
from converters.core.moves import Axis, Move
from converters.planning.survey import list_chunks
from converters.sources.base import Array, Chunk
from converters.sources.orbax.tree import read_tree
from converters.storage import locate

VALUES = np.arange(1, 121, dtype=np.float32).reshape(10, 12)


def write(folder, driver, **options):
    spec = {"driver": driver, "kvstore": f"file://{folder}/w/"}
    array = tensorstore.open(spec, create=True, dtype=VALUES.dtype, shape=VALUES.shape, **options).result()
    array[...] = VALUES
    return read_tree(locate(folder)).arrays["w"]


def test_chunks_come_in_c_order_across_shards(tmp_path):
    layout = tensorstore.ChunkLayout(write_chunk_shape=[4, 6], read_chunk_shape=[2, 2])
    array = write(tmp_path, "zarr3", chunk_layout=layout)
    chunks = array.chunks()
    boxes = list(Box.whole(VALUES.shape).cut((2, 2)))
    assert [chunk.box for chunk in chunks] == boxes
    assert [chunks[position].box for position in range(-30, 30)] == 2 * boxes
    assert [chunk.box for chunk in chunks[3:9:2]] == boxes[3:9:2]
    assert np.array_equal(array.read(), VALUES)


def test_a_lost_chunk_among_many_is_found_when_they_are_listed(tmp_path):
    write(tmp_path, "zarr", chunk_layout=tensorstore.ChunkLayout(chunk_shape=[1, 2]))
    (tmp_path / "w/9.5").unlink()
    with pytest.raises(converters.SourceError, match=r"w/9\.5 is missing"):
        read_tree(locate(tmp_path)).arrays["w"].chunks()


def test_only_the_chunks_that_are_read_count(tmp_path):
    array = write(tmp_path, "zarr", chunk_layout=tensorstore.ChunkLayout(chunk_shape=[3, 12]))
    sizes = [(tmp_path / f"w/{row}.0").stat().st_size for row in range(4)]
    assert list_chunks([array]).bytes_to_read == sum(sizes)
    rows_4_to_6 = Move("w", (4, 0), (0, 0), (Axis(3, 0, 1, 0, 1), Axis(12, 1, 1, 1, 1)))
    assert list_chunks([array], {"w": [rows_4_to_6]}).bytes_to_read == sizes[1] + sizes[2]


def test_a_chunk_of_unknown_stored_size_counts_as_its_elements():
    array = Array("w", VALUES.shape, VALUES.dtype, lambda: [Chunk(Box.whole(VALUES.shape), None, "a plugin")])
    assert list_chunks([array]).bytes_to_read == VALUES.nbytes
