"""The stream of random numbers that a session keeps for each random node."""

from __future__ import annotations

import ctypes
import os
import weakref
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from jitflow.dtypes import Array
from jitflow.native.language import Atomic, Struct
from jitflow.native.primitives import atomic_add, atomic_load, atomic_store
from jitflow.ops.environment import Environment
from jitflow.ops.random.philox import WHOLE_WORD, Philox

_BLOCKS_AT_A_TIME = 64


class StreamState(Struct):
    key: int
    high: int
    blocks_used: Atomic


class Stream:
    """Native and NumPy kernels draw from the same state, so a seeded node's numbers do not depend on the tier."""

    def __init__(self, seed: int, seed2: int, start: int = 0) -> None:
        self._memory = ctypes.create_string_buffer(StreamState.BYTES)
        self.address = ctypes.addressof(self._memory)
        self._state = StreamState(self.address)
        self._state.key, self._state.high = seed, seed2
        self._start = start
        self.seek(start)
        self.is_seeded = bool(seed or seed2)
        if not self.is_seeded:
            self.seed_by_chance()
            _unseeded.add(self)

    def seed_by_chance(self) -> None:
        self._state.key, self._state.high = (int.from_bytes(os.urandom(8), signed=True) for _ in range(2))

    def reserve(self, blocks: int) -> Philox:
        start = atomic_add(self._state.blocks_used, blocks) - blocks
        return Philox(self._state.key & WHOLE_WORD, start & WHOLE_WORD, self._state.high & WHOLE_WORD)

    def single_words(self) -> Iterator[int]:
        while True:
            if not self._spare_words:
                self._spare_words.extend(self.reserve(_BLOCKS_AT_A_TIME).words(4 * _BLOCKS_AT_A_TIME).tolist())
            yield self._spare_words.popleft()

    def position(self) -> Array:
        """Return the number of blocks used, followed by the words of those that are still to be given singly."""
        return np.array([atomic_load(self._state.blocks_used), *self._spare_words], np.int64)

    def seek(self, blocks_used: int, spare_words: Iterable[int] = ()) -> None:
        atomic_store(self._state.blocks_used, blocks_used)
        self._spare_words = deque(spare_words)

    def reset(self) -> None:
        if self.is_seeded:
            self.seek(self._start)


_unseeded: weakref.WeakSet[Stream] = weakref.WeakSet()


def stream_for(env: Environment, seed: int, seed2: int) -> Stream:
    key = Stream, f"{seed},{seed2}", env.node_name
    return env.resources.get_or_create(key, lambda: Stream(seed, seed2, env.stream_start))


def _reseed() -> None:
    """Reseed after a fork, since the workers of a server must not all draw the same numbers."""
    for stream in _unseeded:
        stream.seed_by_chance()


os.register_at_fork(after_in_child=_reseed)
