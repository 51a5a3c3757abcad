"""Lists the arrays of one .npz file."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from converters.core import dtypes
from converters.core.boxes import Box, c_strides
from converters.errors import SourceError
from converters.sources import slabs, streams
from converters.sources.base import Array, Checkpoint, Chunk, by_name, check_name, digest, lost_array
from converters.sources.npz.header import Header, read_header
from converters.sources.zips import InZip, open_archive
from converters.storage import Location
from converters.storage.base import Stream, fill
from converters.support.untrusted import parsing

MEMBER_SUFFIX = ".npy"
_TEXT_KINDS = "SU"


def read_npz(file: Location, average: bool) -> Checkpoint:
    file.refuse_pointer()
    archive = open_archive(file)
    members = [archive / name for name in archive.entries() if name.endswith(MEMBER_SUFFIX)]
    arrays = by_name(array for array in file.map(_array, members) if array)
    return Checkpoint(arrays, partial(_fingerprint, file), file.parent)


def _fingerprint(file: Location) -> str:
    """The archive's directory has each array's CRC, so a copy of the file has the same fingerprint."""
    return digest(list(open_archive(file).entries().items()))


def _array(member: InZip) -> Array | None:
    """None for text. An array that cannot be read is still listed, since it may be left out."""
    key = member.name.removesuffix(MEMBER_SUFFIX)
    path = tuple(filter(None, key.split("/" if "/" in key else "."))) or (key,)
    name = ".".join(path)
    with parsing(member.archive):
        check_name(name)
    try:
        header = read_header(member)
        if header.dtype.kind in _TEXT_KINDS:
            return None
        dtype = _numeric_dtype(header.dtype, member)
        with parsing(member):
            array = Array(name, header.shape, dtype, partial(_chunks, member, header, dtype), path)
            if header.size + array.nbytes != member.blob().size:
                raise ValueError("its bytes do not match its shape")
        return array
    except SourceError as error:
        return lost_array(name, path, str(error))


def _numeric_dtype(stored: dtypes.DType, member: InZip) -> dtypes.DType:
    if stored.hasobject:
        raise SourceError(
            f"{member} is a pickle, which is never opened because it can run code. If you trust it, load it, and save "
            "each array under a key of its own, such as `dense/kernel`. Or leave it out with --ignore."
        )
    # NumPy has no code for bfloat16, so it writes two raw bytes. big_vision reads them back this way too.
    if stored == np.dtype("V2"):
        return dtypes.parse("bfloat16")
    try:
        return dtypes.parse(stored.str)
    except ValueError:
        raise SourceError(
            f"{member} has the type {stored}, which names no kind of number. "
            "Save it as float32, or leave it out with --ignore."
        ) from None


def _chunks(member: InZip, header: Header, dtype: dtypes.DType) -> Sequence[Chunk]:
    whole = Box.whole(header.shape)
    if header.is_fortran and whole.size > 1:
        return _fortran_chunks(member.afresh(), header, dtype)
    memory = member.blob().stream_memory + (slabs.SWAPPING_BYTES if _is_big_endian(header) else 0)
    return [Chunk(whole, partial(_open_whole, member, header, dtype), member.archive, memory)]


def _is_big_endian(header: Header) -> bool:
    return header.dtype.byteorder == ">"


def _open_whole(member: InZip, header: Header, dtype: dtypes.DType) -> Stream:
    """Reads the header again, since the CRC covers it too."""
    stream = member.blob().open()
    fill(stream, memoryview(bytearray(header.size)))
    return slabs.byte_swapped(stream, dtype, math.prod(header.shape)) if _is_big_endian(header) else stream


def _fortran_chunks(member: InZip, header: Header, dtype: dtypes.DType) -> list[Chunk]:
    """The file holds the array's transpose in C order. Each slab of that is transposed back in memory."""
    chunks = []
    for slab in slabs.slabs(header.shape[::-1], dtype):
        nbytes = slab.size * dtype.itemsize
        read = partial(_transposed_slab, member, header, dtype, slab)
        box = Box(slab.start[::-1], slab.shape[::-1])
        memory = 3 * nbytes + member.stream_memory(nbytes)
        chunks.append(Chunk(box, partial(streams.computed, read), member.archive, memory))
    # The engine recognises a grid only in C order.
    return sorted(chunks, key=lambda chunk: chunk.box.start)


def _transposed_slab(member: InZip, header: Header, dtype: dtypes.DType, slab: Box) -> bytes:
    member.check()
    first = sum(index * stride for index, stride in zip(slab.start, c_strides(header.shape[::-1]), strict=True))
    data = member.blob().part(header.size + first * dtype.itemsize, slab.size * dtype.itemsize).read()
    values = np.frombuffer(data, dtype).reshape(slab.shape)
    if _is_big_endian(header):
        values = values.byteswap()
    return values.T.tobytes()
