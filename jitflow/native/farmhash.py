"""FarmHash's Fingerprint64, which decides the buckets of hashed features, for Python and for compiled code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jitflow.native.language import inlined, routine

MURMUR_FACTOR = 0xC6A4A7935BD1E995  # also what joins two fingerprints into one


def fingerprinter(word: Callable[[int], Any], read: Callable[[Any, int, int], Any]) -> Callable[[Any, int], Any]:
    """Make `fingerprint(text, length)`.

    `word` is `int` in Python and `np.uint64` in compiled code, and `read(text, offset, width)` gives the little-endian
    number in 1, 4 or 8 bytes as such a word. Sums may run over 64 bits until they are next shifted right.
    """
    mask = word((1 << 64) - 1)
    k0, k1, k2 = word(0xC3A5C85C97CB3127), word(0xB492B66FBE98F273), word(0x9AE16A3B2F90404F)

    @inlined
    def rotate(x: Any, bits: int) -> Any:
        x &= mask
        return (x >> bits | x << (64 - bits)) & mask

    @inlined
    def fold(x: Any) -> Any:
        x &= mask
        return x ^ x >> 47

    @inlined
    def pair(u: Any, v: Any, factor: Any) -> Any:
        return fold((v ^ fold((u ^ v) * factor)) * factor) * factor & mask

    @routine
    def up_to_16(text: Any, length: int, factor: Any) -> Any:
        if length >= 8:
            a, b = read(text, 0, 8) + k2, read(text, length - 8, 8)
            return pair(rotate(b, 37) * factor + a, (rotate(a, 25) + b) * factor, factor)
        if length >= 4:
            return pair(word(length) + (read(text, 0, 4) << 3), read(text, length - 4, 4), factor)
        if length == 0:
            return k2
        y = read(text, 0, 1) + (read(text, length >> 1, 1) << 8)
        z = word(length) + (read(text, length - 1, 1) << 2)
        return fold(y * k2 ^ z * k0) * k2 & mask

    @routine
    def up_to_64(text: Any, length: int, factor: Any) -> Any:
        a, b = read(text, 0, 8) * (k1 if length <= 32 else k2), read(text, 8, 8)
        c, d = read(text, length - 8, 8) * factor, read(text, length - 16, 8) * k2
        y = rotate(a + b, 43) + rotate(c, 30) + d
        z = pair(y, a + rotate(b + k2, 18) + c, factor)
        if length <= 32:
            return z
        e, f = read(text, 16, 8) * factor, read(text, 24, 8)
        g, h = (y + read(text, length - 32, 8)) * factor, (z + read(text, length - 24, 8)) * factor
        return pair(rotate(e + f, 43) + rotate(g, 30) + h, e + rotate(f + a, 18) + g, factor)

    @routine
    def absorb_32(text: Any, at: int, a: Any, b: Any) -> tuple[Any, Any]:
        first, last = a + read(text, at, 8), read(text, at + 24, 8)
        a = first + read(text, at + 8, 8) + read(text, at + 16, 8)
        return (a + last) & mask, (rotate(b + first + last, 21) + rotate(a, 44) + first) & mask

    @routine
    def over_64(text: Any, length: int) -> Any:
        y = word(81) * k1 + word(113)
        x, z = word(81) * k2 + read(text, 0, 8), fold(y * k2 + word(113)) * k2
        v0 = v1 = w0 = w1 = word(0)
        factor, weight = k1, word(1)
        for start in range(0, length, 64):
            at = min(start, length - 64)
            if start + 64 >= length:  # the last block ends with the text, and is mixed a little differently
                factor, weight = k1 + ((z & word(0xFF)) << 1), word(9)
                w0 += word((length - 1) & 63)
                v0 += w0
                w0 += v0
            x = (rotate(x + y + v0 + read(text, at + 8, 8), 37) * factor) ^ (w1 * weight)
            y = rotate(y + v1 + read(text, at + 48, 8), 42) * factor + v0 * weight + read(text, at + 40, 8)
            z = rotate(z + w0, 33) * factor
            v0, v1 = absorb_32(text, at, v1 * factor, x + w0)
            w0, w1 = absorb_32(text, at + 32, z + w1, y + read(text, at + 16, 8))
            x, z = z, x
        return pair(pair(v0, w0, factor) + fold(y) * k0 + z, pair(v1, w1, factor) + x, factor)

    @routine
    def fingerprint(text: Any, length: int) -> Any:
        factor = k2 + word(2 * length)
        if length <= 16:
            return up_to_16(text, length, factor)
        return up_to_64(text, length, factor) if length <= 64 else over_64(text, length)

    return fingerprint
