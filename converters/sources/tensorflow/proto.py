"""The protocol buffer messages that both checkpoint formats share."""

from converters.core import dtypes
from converters.core.boxes import Box, Shape
from converters.support.protobuf import Message

# By number in TensorFlow's DataType enum, with quantized types as their integers.
_DTYPES = {
    1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 8: "complex64", 9: "int64",
    10: "bool", 11: "int8", 12: "uint8", 13: "int32", 14: "bfloat16", 15: "int16", 16: "uint16", 17: "uint16",
    18: "complex128", 19: "float16", 22: "uint32", 23: "uint64", 24: "float8_e5m2", 25: "float8_e4m3fn",
    26: "float8_e4m3fnuz", 27: "float8_e4m3b11fnuz", 28: "float8_e5m2fnuz", 29: "int4", 30: "uint4", 31: "int2",
    32: "uint2", 33: "float4_e2m1fn",
}  # fmt: skip
# Strings, resources and variants.
_NOT_ARRAYS = {7, 20, 21}


def dtype(number: int) -> dtypes.DType | None:
    """None for the types that hold no numbers."""
    if number not in _DTYPES and number not in _NOT_ARRAYS:
        raise ValueError(f"unknown dtype number {number}")
    return dtypes.parse(_DTYPES[number]) if number in _DTYPES else None


def shape(message: Message) -> Shape:
    return tuple(dim.number(1) for dim in message.messages(2))


def extents(tensor_slice: Message) -> list[tuple[int, int]]:
    """Start and length per dimension; a length of -1 is the whole dimension."""
    return [(extent.number(1), extent.number(2) if 2 in extent else -1) for extent in tensor_slice.messages(1)]


def box(tensor_slice: Message, whole: Shape) -> Box:
    ranges = list(zip(extents(tensor_slice), whole, strict=True))
    return Box(tuple(start for (start, _), _ in ranges), tuple(size if n < 0 else n for (_, n), size in ranges))


def slice_key(name: bytes, tensor_slice: Message) -> bytes:
    """The key that a slice's data is stored under."""
    ranges = extents(tensor_slice)
    escaped = b"".join({0x00: b"\x00\xff", 0xFF: b"\xff\x00"}.get(byte, bytes([byte])) for byte in name)
    rank = bytes([1, len(ranges)]) if ranges else b"\x00"
    return b"\x00" + escaped + b"\x00\x01" + rank + b"".join(_ordered(number) for pair in ranges for number in pair)


def _ordered(number: int) -> bytes:
    """A signed number, spelled so that bytes sort as numbers do."""
    size = (number if number >= 0 else ~number).bit_length() // 7 + 1
    marker = ((1 << size) - 1) << (7 * size)
    return ((number % (1 << 8 * size)) ^ marker).to_bytes(size, "big")
