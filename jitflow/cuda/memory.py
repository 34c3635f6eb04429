"""Device tensors, and the pools that their memory comes from."""

from __future__ import annotations

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitflow.cuda.detection import IS_SIMULATED
from jitflow.dtypes import Array
from jitflow.ops.maths.layout import Dims

_LEAST_CAPACITY = 64
_SIZES_PER_DOUBLING = 8


@dataclass(eq=False, slots=True)
class Allocation:
    array: Any  # flat; None once it has been freed


class Block:
    """An allocation in use, which goes back to its pool when nothing refers to the block."""

    __slots__ = ("_allocation", "_home", "has_keeper")

    def __init__(self, allocation: Allocation, home: list[Allocation] | None) -> None:
        self.has_keeper = home is None  # a variable, a plan or the user has it beyond the run
        self._allocation, self._home = allocation, home

    @property
    def array(self) -> Any:
        return self._allocation.array

    def __del__(self) -> None:
        if self._home is not None:
            self._home.append(self._allocation)


class Pool:
    """A caching allocator. A GPU has one stream, so a block may be reused while its last reader is still queued."""

    def __init__(self, allocate: Callable[[int, np.dtype[Any]], Any]) -> None:
        self._allocate = allocate
        self._idle: defaultdict[tuple[np.dtype[Any], int], list[Allocation]] = defaultdict(list)
        # Were a block in a cycle of garbage its array's only owner, the memory would be freed on its way back here.
        self._owned: set[Allocation] = set()

    def take(self, count: int, dtype: np.dtype[Any]) -> Block:
        capacity = _capacity_for(count)
        home = self._idle[dtype, capacity]
        try:
            allocation = home.pop()
        except IndexError:
            self._owned.add(allocation := Allocation(self._allocate(capacity, dtype)))
        return Block(allocation, home)

    def free_idle(self) -> None:
        for home in list(self._idle.values()):
            with contextlib.suppress(IndexError):
                while True:
                    self._owned.remove(home.pop())

    def free_all(self) -> None:
        while self._owned:
            self._owned.pop().array = None


def _capacity_for(count: int) -> int:
    step = max((1 << count.bit_length()) // (2 * _SIZES_PER_DOUBLING), _LEAST_CAPACITY)
    return max(-(-count // step), 1) * step


@dataclass(frozen=True, eq=False)
class Tensor:
    """A dense device tensor in C order, from the start of its block. Only the op that makes it writes to it."""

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
        """Return the elements as a flat device array, without the block's spare room."""
        return self.block.array[: self.size]

    @property
    def address(self) -> int:
        array = self.block.array
        return (array.__array_interface__ if IS_SIMULATED else array.__cuda_array_interface__)["data"][0]

    def reshape(self, shape: Dims) -> Tensor:
        return Tensor(self.block, shape)


Operand = Tensor | Array  # scalars, and the values of ref variables, reach an op as host arrays
