"""Numbers in base 128, as protocol buffers and checkpoint tables hold them."""

from __future__ import annotations

from jitflow.errors import InvalidArgumentError


def varint(value: int) -> bytes:
    digits = bytearray()
    while value > 0x7F:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*digits, value])


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    """Return the base-128 number that starts at `at`, and where it ends."""
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise InvalidArgumentError("a number is cut short")


def read_varints(data: bytes, count: int, at: int = 0) -> tuple[list[int], int]:
    values = []
    for _ in range(count):
        value, at = read_varint(data, at)
        values.append(value)
    return values, at
