"""Device tensors, and the pools that their memory comes from."""

from __future__ import annotations

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from jitflow.dtypes import Array
from jitflow.ops.maths.layout import Dims

_LEAST_CAPACITY = 256
_SIZES_PER_DOUBLING = 8


class Block:
    """Memory in use. That of a pool goes back there when nothing refers to the block; `owner` keeps any other alive."""

    __slots__ = ("_home", "address", "has_keeper", "owner")

    def __init__(self, address: int, home: list[int] | None = None, owner: object = None) -> None:
        self.address, self._home, self.owner = address, home, owner
        self.has_keeper = home is None  # a variable, a plan or the user has it beyond the run

    def __del__(self) -> None:
        if self._home is not None:
            self._home.append(self.address)


class Pool:
    """A caching allocator. Its blocks serve one stream, so one may be reused while its last reader is still queued."""

    def __init__(self, allocate: Callable[[int], int], free: Callable[[int], None]) -> None:
        self._allocate, self._free = allocate, free
        self._idle: defaultdict[int, list[int]] = defaultdict(list)
        self._owned: set[int] = set()

    def take(self, size: int) -> Block:
        step = max((1 << size.bit_length()) // (2 * _SIZES_PER_DOUBLING), _LEAST_CAPACITY)
        capacity = max(-(-size // step), 1) * step
        home = self._idle[capacity]
        try:
            address = home.pop()
        except IndexError:
            self._owned.add(address := self._allocate(capacity))
        return Block(address, home)

    def free_idle(self) -> None:
        for home in list(self._idle.values()):
            with contextlib.suppress(IndexError):
                while True:
                    self._owned.remove(address := home.pop())
                    self._free(address)

    def free_all(self) -> None:
        while self._owned:
            self._free(self._owned.pop())


@dataclass(frozen=True, eq=False)
class Tensor:
    """A dense device tensor in C order, from the start of its block. Only the op that makes it writes to it."""

    block: Block
    shape: Dims
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def address(self) -> int:
        return self.block.address

    def reshape(self, shape: Dims) -> Tensor:
        return Tensor(self.block, shape, self.dtype)


Operand = Tensor | Array  # scalars, and the values of ref variables, reach an op as host arrays


def host_view(address: int, shape: Dims, dtype: np.dtype[Any], owner: object = None) -> Array:
    """Return a NumPy array over an address, which keeps `owner` alive."""
    interface = {"version": 3, "shape": shape, "typestr": f"|V{dtype.itemsize}", "data": (address, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).view(dtype)
