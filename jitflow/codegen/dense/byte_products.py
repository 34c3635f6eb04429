"""Dot products of four unsigned and four signed bytes in each 32-bit lane, in the CPU's best instructions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitflow.codegen.maths.lanes import Lanes, Vectors, convert, shuffle
from jitflow.native.target import host

# By lanes: the feature, and the intrinsics that add neighbouring products of bytes and of 16-bit words.
_PAIRWISE = {
    4: ("ssse3", "ssse3.pmadd.ub.sw.128", "sse2.pmadd.wd"),
    8: ("avx2", "avx2.pmadd.ub.sw", "avx2.pmadd.wd"),
    16: ("avx512bw", "avx512.pmaddubs.w.512", "avx512.pmaddw.d.512"),
}


def _has_vnni(vectors: Vectors) -> bool:
    return host().has("avx512vnni") if vectors.count == 16 else host().has("avxvnni")


def needs_few_sums(vectors: Vectors) -> bool:
    """Return whether the products need registers of their own. Their sums then wait only for a quick addition."""
    return not _has_vnni(vectors)


def add_byte_products(total: Any, a: Sequence[Lanes], b: Sequence[Lanes], *, is_bounded: bool) -> Any:
    """Return `total` plus the products of each `a`'s unsigned bytes with the signed bytes of its `b`.

    They are `is_bounded` if the sum over the low two bytes of all the words fits 16 bits, as does that over the others.
    """
    vectors, (feature, of_bytes, of_words) = total.vectors, _PAIRWISE[total.vectors.count]
    if _has_vnni(vectors):
        for x, y in zip(a, b, strict=True):
            total = _call(f"avx512.vpdpbusd.{32 * vectors.count}", total, total, x, y)
        return total
    if is_bounded and host().has(feature):
        words = _as(total, np.int16)
        pairs = [_call(of_bytes, words, _as(x, np.int8), _as(y, np.int8)) for x, y in zip(a, b, strict=True)]
        return total + _call(of_words, total, sum(pairs[1:], pairs[0]), words.vectors.constant(1, np.int16))
    for x, y in zip(a, b, strict=True):
        unsigned, signed = _as(x, np.uint16), _as(y, np.int16)
        for left, right in ((unsigned & 255, signed << 8 >> 8), (unsigned >> 8, signed >> 8)):
            if host().has(feature):
                total = total + _call(of_words, total, left, right)
            else:
                products = convert(left.view(np.int16) * right, np.int32)  # none needs more than 16 bits
                total = total + sum(shuffle(products, products, range(k, 2 * vectors.count, 2)) for k in (0, 1))
    return total


def _as(x: Lanes, dtype: Any) -> Any:
    """Return the same bits as more lanes of a smaller dtype."""
    vectors = Vectors(x.vectors.builder, x.vectors.count * x.dtype.itemsize // np.dtype(dtype).itemsize)
    return Lanes(vectors, vectors.builder.bitcast(x.value, vectors.type(dtype)), dtype)


def _call(name: str, like: Lanes, *operands: Lanes) -> Any:
    return like.like(like.vectors.call(f"llvm.x86.{name}", like.value.type, *[x.value for x in operands]))
