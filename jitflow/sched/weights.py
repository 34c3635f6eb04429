"""Holds a session's large weights once, in the layout that GEMM reads, and in fewer bits if the model asks for that.

A variable is packed in place of its plain value while every executable that reads it takes it packed. An executable
that needs the plain elements unpacks it before its first run. Runs in flight take either form.
"""

from __future__ import annotations

import contextlib
import math
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from jitflow import dtypes
from jitflow.dtypes import Array, DType
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node
from jitflow.graph.weights import FORM_ATTR, Layout, Uses, before_loop_fusion, layout_for, uses_of
from jitflow.native.arrays import Constant, Held, shape_of, view_of
from jitflow.native.containers import items_of
from jitflow.native.derived import find_derived, keep_derived, stamp_of
from jitflow.native.large_blocks import new_block, return_free_memory
from jitflow.native.storage import ANY_THREAD
from jitflow.native.values import Value
from jitflow.ops.environment import Resources
from jitflow.ops.matrices.panels import FLOAT32, NARROW_TAG, is_packed, packing_of
from jitflow.ops.state.holding import item_of, locked, store
from jitflow.ops.state.layout import VALUE
from jitflow.ops.state.variables import plain, stored_value
from jitflow.sched.forking import undisturbed

MOST_FROZEN_BYTES = 32 << 20  # a model with less gains more from having its variables built into its code

LEAST_PACKED_ELEMENTS = 1 << 15
_LEAST_COLUMNS, _LEAST_DEPTH = 48, 64  # a smaller matrix would be mostly padding
_BLOCK_BYTES = 16 << 20  # matrices share blocks of about this size, to fill huge pages


class _SharedConstant(Constant):
    """A large constant that all of a session's executables use, so that it is packed once."""

    def __init__(self, array: Array, dtype: DType) -> None:
        super().__init__(array, dtype)
        self.source = array  # whose id is its key


class _Job(NamedTuple):
    source: Held | Constant  # a variable's cell, or a constant
    shape: tuple[int, ...]
    transposed: bool
    form: int

    @property
    def plain_bytes(self) -> int:
        return math.prod(self.shape) * dtypes.float32.itemsize


class WeightStore:
    def __init__(self) -> None:
        self.form = FLOAT32
        self._constants: weakref.WeakValueDictionary[int, Constant] = weakref.WeakValueDictionary()
        self._plain_readers: dict[int, weakref.WeakSet[Any]] = {}  # by cell
        self._layouts: dict[int, set[Layout]] = {}  # likewise

    @staticmethod
    def of(resources: Resources) -> WeightStore:
        return resources.get_or_create(WeightStore, WeightStore)

    def constant(self, array: Array, dtype: DType) -> Constant:
        if array.size < LEAST_PACKED_ELEMENTS or dtype is not dtypes.float32:
            return Constant(array, dtype)
        return self._constants.get(id(array)) or self._constants.setdefault(id(array), _SharedConstant(array, dtype))

    def prepare(self, reader: Any, graph: DataflowGraph, cells: Mapping[Node, Held]) -> None:
        """Put the variables and constants of a new executable's graph in a form that suits it and the others."""
        variables = {node.name: cell for node, cell in cells.items() if node.attrs["dtype"] is dtypes.float32}
        if not variables and self.form == FLOAT32:
            return
        whole = before_loop_fusion(graph)
        found: list[tuple[Held | Constant, Uses]] = []
        for name, cell in variables.items():
            found.append((cell, uses := uses_of(whole._node(name))))
            self._admit(reader, cell, uses)
        if self.form != FLOAT32:
            constants = {node: self._constants.get(id(node.attrs.get("value"))) for node in whole.nodes}
            found += [(constant, uses_of(node)) for node, constant in constants.items() if constant]
            for product in filter(layout_for, whole.nodes):
                for node in [product, *([graph._node(product.name)] if product.name in graph else [])]:
                    node.attrs = node.attrs | {FORM_ATTR: self.form}
        jobs = {source.handle: job for source, uses in found if (job := self._job(source, uses))}
        if self.form != FLOAT32 or sum(job.plain_bytes for job in jobs.values()) > MOST_FROZEN_BYTES:
            with contextlib.suppress(MemoryError):  # the weights work as they are
                self._pack(list(jobs.values()))

    def _admit(self, reader: Any, cell: Held, uses: Uses) -> None:
        """Unpack a variable and keep it so while `reader` lives, unless that takes it packed as all others do."""
        with locked(cell.handle):
            layouts = self._layouts.setdefault(cell.handle, set())
            layouts |= uses.layouts
            if not uses.has_others and len(layouts) <= 1:
                return
            self._plain_readers.setdefault(cell.handle, weakref.WeakSet()).add(reader)
            value = item_of(cell.handle, VALUE)
        if value and is_packed(value.handle):
            unpacked = plain(value)
            if packing_of(value.handle).form != FLOAT32:
                _keep_beside(unpacked.handle, stamp_of(unpacked.handle, NARROW_TAG), value)
            with locked(cell.handle):
                if _holds(cell, value):
                    store(cell.handle, VALUE, unpacked)

    def _job(self, source: Held | Constant, uses: Uses) -> _Job | None:
        """Return how to pack a variable or a constant, if it is a large weight that is not packed yet."""
        value = _value_of(source)
        if (
            not value
            or len(uses.layouts) != 1
            or is_packed(value.handle)
            or Value(value.handle).size < LEAST_PACKED_ELEMENTS
        ):
            return None
        from jitflow.ops.matrices.packed import matrix_shape

        ((rank, transposed, channels),), shape = uses.layouts, shape_of(value.handle)
        form = self.form if rank == 2 else FLOAT32
        if len(shape) != rank or channels not in (0, shape[-2]):
            return None
        if form == FLOAT32 and not self._may_replace(source):
            return None
        if narrow := find_derived(value.handle, stamp_of(value.handle, NARROW_TAG)):
            Held(narrow)
            return None
        depth, columns = matrix_shape(shape, transposed)
        return _Job(source, shape, transposed, form) if depth >= _LEAST_DEPTH and columns >= _LEAST_COLUMNS else None

    def _may_replace(self, source: Held | Constant) -> bool:
        is_variable = isinstance(source, Held)
        return is_variable and not self._plain_readers.get(source.handle) and len(self._layouts[source.handle]) == 1

    def _pack(self, jobs: list[_Job]) -> None:
        for group in _groups(jobs):
            block, offset = new_block(sum(group.values())), 0
            for job, size in group.items():
                self._pack_one(job, block, offset)
                offset += size
            with undisturbed:
                return_free_memory()

    def _pack_one(self, job: _Job, block: Held, offset: int) -> None:
        from jitflow.ops.matrices.packed import pack

        value = _value_of(job.source)
        if not value or is_packed(value.handle) or shape_of(value.handle) != job.shape:
            return  # another thread has come between
        stamp = stamp_of(value.handle, NARROW_TAG)
        if not (packed := pack(view_of(value.handle), job.transposed, job.form, block, offset)):
            return
        with locked(job.source.handle):
            is_current = self._may_replace(job.source) and stamp == stamp_of(value.handle, NARROW_TAG)
            if is_current and _holds(job.source, value):
                store(job.source.handle, VALUE, packed)
                return
        if job.form != FLOAT32:
            _keep_beside(value.handle, stamp, packed)


def _groups(jobs: list[_Job]) -> Iterator[dict[_Job, int]]:
    """Yield the jobs that share a block, with the bytes that each takes."""
    from jitflow.ops.matrices.packed import packed_bytes

    group: dict[_Job, int] = {}
    for job in jobs:
        group[job] = packed_bytes(job.shape, job.transposed, job.form)
        if sum(each.plain_bytes for each in group) >= _BLOCK_BYTES or job is jobs[-1]:
            yield group
            group = {}


def _value_of(source: Held | Constant) -> Held | Constant | None:
    return stored_value(source) if isinstance(source, Held) else source


def _holds(cell: Held | Constant, value: Held | Constant) -> bool:
    return items_of(cell.handle)[VALUE] == value.handle


def _keep_beside(tensor: int, stamp: int, narrow: Held) -> None:
    keep_derived(ANY_THREAD, tensor, stamp, narrow.handle)
