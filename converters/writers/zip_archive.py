"""The layout of an uncompressed ZIP64 archive. The zipfile module needs each member's bytes in order; we do not."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

_ALIGNMENT = 64
_VERSION, _UTF_8, _JANUARY_1980 = 45, 0x800, 0x21
# Stands for "see the ZIP64 field".
_WIDE = 0xFFFFFFFF


class Member(NamedTuple):
    name: str
    size: int
    crc: int
    # None if someone else writes it.
    data: bytes | None = None


def lay_out(members: Sequence[Member]) -> tuple[list[int], list[tuple[int, bytes]]]:
    """The offset of each member's data, and all other bytes of the archive by offset."""
    offsets, frame, directory, at = [], [], [], 0
    for member in members:
        name = member.name.encode()
        common = struct.pack("<5H3IH", _VERSION, _UTF_8, 0, 0, _JANUARY_1980, member.crc, _WIDE, _WIDE, len(name))
        sizes = struct.pack("<HHQQ", 1, 16, member.size, member.size)
        # torch aligns the data for mmap with an extra field of its own.
        padding = -(at + 30 + len(name) + len(sizes) + 4) % _ALIGNMENT
        extra = sizes + b"FB" + struct.pack("<H", padding) + b"Z" * padding
        header = b"PK\3\4" + common + struct.pack("<H", len(extra)) + name + extra
        frame.append((at, header + (member.data or b"")))
        offsets.append(at + len(header))
        place = struct.pack("<HHQQQ", 1, 24, member.size, member.size, at)
        rest = struct.pack("<4H2I", len(place), 0, 0, 0, 0, _WIDE)
        directory.append(b"PK\1\2" + struct.pack("<H", _VERSION) + common + rest + name + place)
        at = offsets[-1] + member.size
    listing, count = b"".join(directory), len(members)
    end = b"PK\6\6" + struct.pack("<Q2H2I4Q", 44, _VERSION, _VERSION, 0, 0, count, count, len(listing), at)
    end += b"PK\6\7" + struct.pack("<IQI", 0, at + len(listing), 1)
    short_count = min(count, 0xFFFF)
    end += b"PK\5\6" + struct.pack("<4H2IH", 0, 0, short_count, short_count, len(listing), min(at, _WIDE), 0)
    return offsets, [*frame, (at, listing + end)]
