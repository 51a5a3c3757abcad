"""Just enough of the protocol buffer wire format to read a message."""

from collections import defaultdict
from typing import Any

from converters.support import memory

_VARINT, _FIXED_64, _DELIMITED, _FIXED_32 = 0, 1, 2, 5
# A field of two bytes can take 200 once it is decoded, so memory is asked for before each stretch of a long message.
_STRETCH, _MOST_GROWTH = 10_000, 100
_BYTES_PER_MESSAGE = 300


def varint(data: bytes | memoryview, at: int) -> tuple[int, int]:
    """The number that starts at a position, and the position after it."""
    value = 0
    for shift in range(0, 70, 7):
        byte, at = data[at], at + 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise ValueError("a number is too long")


class Message:
    """Fields by number. An absent one is zero or empty."""

    def __init__(self, data: bytes | memoryview) -> None:
        self._fields: dict[int, list[Any]] = defaultdict(list)
        view, at, end_of_stretch = memoryview(data), 0, 0
        while at < len(view):
            if at >= end_of_stretch:
                end_of_stretch = min(at + _STRETCH, len(view))
                memory.require((end_of_stretch - at) * _MOST_GROWTH)
            tag, at = varint(view, at)
            value: int | memoryview
            if tag & 7 == _VARINT:
                value, at = varint(view, at)
            elif tag & 7 == _DELIMITED:
                size, at = varint(view, at)
                value, at = view[at : at + size], at + size
            else:
                size = {_FIXED_64: 8, _FIXED_32: 4}[tag & 7]
                value, at = int.from_bytes(view[at : at + size], "little"), at + size
            self._fields[tag >> 3].append(value)
        if at > len(view):
            raise ValueError("a message is cut short")

    def __contains__(self, field: int) -> bool:
        return field in self._fields

    def number(self, field: int) -> int:
        return self._last(field, 0).__index__()  # type: ignore[no-any-return]

    def data(self, field: int) -> memoryview:
        return memoryview(self._last(field, b""))

    def text(self, field: int) -> str:
        return text(bytes(self.data(field)))

    def message(self, field: int) -> "Message":
        return Message(self.data(field))

    def messages(self, field: int) -> list["Message"]:
        encoded = self._fields.get(field, ())
        memory.require(len(encoded) * _BYTES_PER_MESSAGE)
        return [Message(data) for data in encoded]

    def _last(self, field: int, absent: object) -> Any:
        return self._fields[field][-1] if field in self._fields else absent


def text(name: bytes) -> str:
    return name.decode(errors="backslashreplace")
