"""The sorted table, in LevelDB's layout, that both checkpoint formats are kept in."""

from collections.abc import Iterator

import cramjam
import google_crc32c

from converters.storage import Blob, Location
from converters.support import limits
from converters.support.protobuf import varint

_MAGIC = bytes.fromhex("57fb808b247547db")
_FOOTER, _TRAILER = 48, 5
_RAW, _SNAPPY = 0, 1


def masked(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def is_table(file: Location) -> bool:
    entry = file.file()
    return bool(entry and entry.size >= _FOOTER and Blob(file, entry.size - 8, 8).read() == _MAGIC)


def blocks(file: Location) -> list[tuple[bytes, Blob]]:
    """Each data block, with a key that is at least its last key."""
    file.refuse_pointer()
    whole = file.blob()
    if not is_table(file):
        raise ValueError("its footer is missing, so it may be cut short")
    footer = whole.part(whole.size - _FOOTER, _FOOTER).read()
    _, after_metaindex = _handle(whole, footer, 0)
    index, _ = _handle(whole, footer, after_metaindex)
    return [(key, _handle(whole, value, 0)[0]) for key, value in entries(index)]


def _handle(file: Blob, data: bytes | memoryview, at: int) -> tuple[Blob, int]:
    offset, at = varint(data, at)
    size, at = varint(data, at)
    return file.part(offset, size + _TRAILER), at


def entries(block: Blob, limit: int = limits.METADATA_BYTES) -> Iterator[tuple[bytes, memoryview]]:
    data = _content(block, limit)
    end = len(data) - 4 * (1 + int.from_bytes(data[-4:], "little"))
    key, at, key_bytes = b"", 0, 0
    while at < end:
        shared, at = varint(data, at)
        added, at = varint(data, at)
        size, at = varint(data, at)
        key = key[:shared] + bytes(data[at : at + added])
        at, key_bytes = at + added + size, key_bytes + len(key)
        if at > end or key_bytes > limits.METADATA_BYTES:
            raise ValueError("an entry runs past its block, or the keys past the size limit")
        yield key, data[at - size : at]


def _content(block: Blob, limit: int) -> memoryview:
    stored = block.part(0, block.size - _TRAILER).read(limit)
    trailer = block.part(block.size - _TRAILER, _TRAILER).read()
    if masked(google_crc32c.extend(google_crc32c.value(stored), trailer[:1])) != int.from_bytes(trailer[1:], "little"):
        raise ValueError("a block fails its CRC checksum")
    if trailer[0] == _RAW:
        return memoryview(stored)
    if trailer[0] != _SNAPPY or varint(stored, 0)[0] > limit:
        raise ValueError("a block has an unknown compression, or unpacks past the size limit")
    try:
        return memoryview(cramjam.snappy.decompress_raw(stored))
    except cramjam.DecompressionError as error:
        raise ValueError(str(error)) from error
