"""Resource variables whose values stay on a GPU.

A variable's cell keeps its last host value, and the GPU's copy holds a reference to that. So whatever sets the variable
from the host has to replace the value, which shows that the copy is stale. Whatever reads it from the host must come
through `Variables.on_host`.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from jitflow import dtypes
from jitflow.cuda.gpu import Gpu
from jitflow.cuda.memory import Tensor
from jitflow.dtypes import DType
from jitflow.native.arrays import Held
from jitflow.native.containers import items_of, share
from jitflow.ops.environment import Resources
from jitflow.ops.state.holding import array_of, hold, locked, store
from jitflow.ops.state.layout import VALUE
from jitflow.ops.state.variables import checked_cell, current_value, set_variable, uninitialised_error, variable_shape

T = TypeVar("T")


class _Copy(NamedTuple):
    cell: Held
    source: Held | None  # the host value that it goes back to
    tensor: Tensor
    is_newer: bool

    @property
    def is_stale(self) -> bool:
        return items_of(self.cell.handle)[VALUE] != (self.source.handle if self.source else 0)


class Variables:
    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self._copies: dict[int, _Copy] = {}
        self._lock = threading.RLock()

    @staticmethod
    def of(resources: Resources, number: int) -> Variables:
        return resources.get_or_create((Variables, number), lambda: Variables(Gpu.of(resources, number)))

    def read(self, cell: Held, dtype: DType) -> Tensor:
        with self._lock:
            return self._loaded(cell, dtype).tensor

    def assign(self, cell: Held, dtype: DType, tensor: Tensor) -> None:
        with self._lock:
            if is_resized := variable_shape(cell) != tensor.shape:  # fused code goes by the host's shape
                set_variable(cell, hold(self.gpu.to_host(tensor), dtype))
            copy = _Copy(cell, current_value(cell, dtype), self.gpu.keepable(tensor), is_newer=not is_resized)
            self._copies[cell.handle] = copy

    def update(self, cells: Sequence[Held], dtype: DType, new_values: Callable[..., Sequence[Tensor]]) -> None:
        """Set variables to what `new_values` makes of their old values. No other update overlaps it."""
        with self._lock:
            copies = [self._loaded(cell, dtype) for cell in cells]
            for copy, tensor in zip(copies, new_values(*[copy.tensor for copy in copies]), strict=True):
                self._copies[copy.cell.handle] = copy._replace(tensor=self.gpu.keepable(tensor), is_newer=True)

    async def on_host(self, cells: Sequence[Held], function: Callable[[], T]) -> T:
        """Call a function while the host has these variables' latest values."""

        def call() -> T:
            with self._lock:
                for cell in cells:
                    self._write_back(cell)
                return function()

        return await self.gpu.off_loop(call)

    def _current(self, cell: Held) -> _Copy | None:
        copy = self._copies.get(checked_cell(cell))
        return copy if copy and not copy.is_stale else None

    def _loaded(self, cell: Held, dtype: DType) -> _Copy:
        checked_cell(cell, dtype)
        if copy := self._current(cell):
            return copy
        if not (value := current_value(cell)):
            raise uninitialised_error(cell.handle)
        tensor = self.gpu.keepable(self.gpu.resident(array_of(value)))
        self._copies[cell.handle] = copy = _Copy(cell, value, tensor, is_newer=False)
        return copy

    def _write_back(self, cell: Held) -> None:
        copy = self._copies.get(cell.handle) if isinstance(cell, Held) else None
        if copy and copy.is_newer and not copy.is_stale:
            value = hold(self.gpu.to_host(copy.tensor), dtypes.as_dtype(copy.tensor.dtype))
            share(value.handle)
            with locked(cell.handle):
                if not copy.is_stale:
                    store(cell.handle, VALUE, value)
                    self._copies[cell.handle] = copy._replace(source=value, is_newer=False)
