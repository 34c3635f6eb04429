"""Device tensors, and the pools that their memory comes from."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitflow.cuda.kind import IS_SIMULATED
from jitflow.dtypes import Array
from jitflow.ops.maths.layout import Dims

_LEAST_CAPACITY = 64
_SIZES_PER_DOUBLING = 8


class Block:
    """A flat array, which goes back to its pool when nothing refers to the block."""

    __slots__ = ("_home", "array", "has_keeper")

    def __init__(self, array: Any, home: list[Any] | None) -> None:
        self.array = array
        self.has_keeper = home is None  # a variable, a plan or the user has it beyond the run
        self._home = home

    def __del__(self) -> None:
        if self._home is not None:
            self._home.append(self.array)


class Pool:
    """All of a GPU's work is on one stream, so a block may be used again while its last reader is still queued."""

    def __init__(self, allocate: Callable[[int, np.dtype[Any]], Any]) -> None:
        self._allocate = allocate
        self._idle: defaultdict[tuple[np.dtype[Any], int], list[Any]] = defaultdict(list)

    def take(self, count: int, dtype: np.dtype[Any]) -> Block:
        capacity = _capacity_for(count)
        home = self._idle[dtype, capacity]
        try:
            array = home.pop()
        except IndexError:
            array = self._allocate(capacity, dtype)
        return Block(array, home)

    def free_idle(self) -> None:
        for home in list(self._idle.values()):
            home.clear()


def _capacity_for(count: int) -> int:
    step = max((1 << count.bit_length()) // (2 * _SIZES_PER_DOUBLING), _LEAST_CAPACITY)
    return max(-(-count // step), 1) * step


@dataclass(frozen=True, eq=False)
class Tensor:
    """Dense and in C order, from the start of its block. Only the op that makes a tensor writes to it."""

    block: Block
    shape: Dims

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.block.array.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def elements(self) -> Any:
        """As a flat device array, without the block's spare room."""
        return self.block.array[: self.size]

    @property
    def address(self) -> int:
        array = self.block.array
        return (array.__array_interface__ if IS_SIMULATED else array.__cuda_array_interface__)["data"][0]

    def reshape(self, shape: Dims) -> Tensor:
        return Tensor(self.block, shape)


Operand = Tensor | Array  # scalars, and the values of ref variables, reach an op as host arrays
