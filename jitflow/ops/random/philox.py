"""The Philox 4x32-10 generator, which turns a key and a counter into a block of four random 32-bit words."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jitflow.dtypes import Array

PHILOX, AUTO_SELECT = 1, 3  # TensorFlow's numbers for algorithms
LOW_HALF = 0xFFFFFFFF
WHOLE_WORD = (1 << 64) - 1
BLOCKS_RESERVED_PER_SAMPLE = 256  # how far a stream moves on for each number that an op draws from it

ROUNDS = 10
MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
KEY_STEPS = 0x9E3779B9, 0xBB67AE85
SEED_MIXING_KEY = 0x02461E29_3EC8F720
_MOST_BLOCKS_AS_INTS = 4  # up to here, NumPy's cost for each call outweighs its speed


def halves(word: Any) -> list[Any]:
    return [word & LOW_HALF, word >> 32]


def _product_halves(word: Any, multiplier: int) -> list[Any]:
    return halves(word * multiplier)


def scramble(counter: list[Any], key: list[Any], multiply: Callable[..., list[Any]] = _product_halves) -> list[Any]:
    """Return one block from four words and two. The default `multiply` takes ints or arrays of uint64."""
    a, b, c, d = counter
    for step in range(ROUNDS):
        low_key, high_key = ((word + step * stride) & LOW_HALF for word, stride in zip(key, KEY_STEPS, strict=True))
        (a_low, a_high), (c_low, c_high) = multiply(a, MULTIPLIERS[0]), multiply(c, MULTIPLIERS[1])
        a, b, c, d = c_high ^ b ^ low_key, c_low, a_high ^ d ^ high_key, a_low
    return [a, b, c, d]


class Philox(NamedTuple):
    """A place in a stream, as unsigned 64-bit words."""

    key: int
    low: int  # the counter
    high: int

    @staticmethod
    def from_stateless_seed(first: int, second: int) -> Philox:
        counter = halves(first & WHOLE_WORD) + halves(second & WHOLE_WORD)
        a, b, c, d = scramble(counter, halves(SEED_MIXING_KEY))
        return Philox(a | b << 32, 0, c | d << 32)

    def blocks_at(self, offsets: Array) -> Array:
        """Return the blocks this far ahead, with their words along a new last axis."""
        low = offsets.astype(np.uint64) + np.uint64(self.low)
        high = (low < np.uint64(self.low)) + np.uint64(self.high)
        return np.stack(scramble(halves(low) + halves(high), halves(self.key)), -1).astype(np.uint32)

    def words(self, count: int) -> Array:
        blocks = -(-count // 4)
        if blocks > _MOST_BLOCKS_AS_INTS:
            return self.blocks_at(np.arange(blocks)).ravel()[:count]
        start = self.high << 64 | self.low
        counters = (halves(at & WHOLE_WORD) + halves(at >> 64 & WHOLE_WORD) for at in range(start, start + blocks))
        return np.array([scramble(counter, halves(self.key)) for counter in counters], np.uint32).ravel()[:count]
