"""The one strided copy, behind slicing, joining, transposing, tiling, padding and filling."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jitflow.kernels.arrays.boxes import Box
from jitflow.kernels.moves import move
from jitflow.kernels.work import BYTES_A_NANOSECOND, task_count
from jitflow.native.calls import Context
from jitflow.native.language import Struct, inlined, routine
from jitflow.native.pool import parallel_for
from jitflow.native.primitives import address_of, copy_bytes, on_stack, size_of, typed

_CACHE_LINE = 64
_SHORT_ROW = 8
_TILE = 16
_LONG_TILE = 256
_SIDE = 8  # of the squares that are transposed in registers
_STRIP = 64


class _Plane(Struct):
    """The two innermost axes of a box."""

    rows: int
    columns: int
    source_row_stride: int
    target_row_stride: int
    source_stride: int
    target_stride: int


def _plane_copier(element: Any) -> Callable[[int, int, int, int], None]:
    width = np.dtype(element).itemsize

    @routine
    def copy_plane(address: int, target: int, source: int, columns: int) -> None:
        plane = _Plane(address)
        target_stride, source_stride = plane.target_stride, plane.source_stride
        target_row_stride, source_row_stride = plane.target_row_stride, plane.source_row_stride
        for _ in range(plane.rows):
            if source_stride == 0 and target_stride == width:
                item = typed(source, element)[0]
                for column in range(columns):
                    typed(target, element)[column] = item
            else:
                for column in range(columns):
                    copy_bytes(target + column * target_stride, source + column * source_stride, width)
            target += target_row_stride
            source += source_row_stride

    return copy_plane


_copy_plane_1, _copy_plane_2, _copy_plane_4, _copy_plane_8 = map(
    _plane_copier, (np.uint8, np.uint16, np.uint32, np.uint64)
)


def _transpose_square(target: int, target_stride: int, source: int, source_stride: int) -> None:
    raise NotImplementedError("this exists only in compiled code")


@inlined
def _is_transpose(address: int, width: int) -> bool:
    plane = _Plane(address)
    return width == plane.target_stride == plane.source_row_stride == 4 and min(plane.rows, plane.columns) >= _SIDE


@inlined
def _transpose_plane(address: int, target: int, source: int) -> None:
    """Transpose a plane in squares.

    Squares at the edges overlap their neighbours. Two side by side use all of each cache line that they read.
    """
    plane = _Plane(address)
    rows = plane.rows
    columns = plane.columns
    target_stride = plane.target_row_stride
    source_stride = plane.source_stride
    for first_column in range(0, columns, _STRIP):
        for first_row in range(0, rows, 2 * _SIDE):
            for next_column in range(first_column, min(first_column + _STRIP, columns), _SIDE):
                for next_row in (first_row, first_row + _SIDE):
                    row, column = min(next_row, rows - _SIDE), min(next_column, columns - _SIDE)
                    corner = target + row * target_stride + 4 * column
                    _transpose_square(corner, target_stride, source + column * source_stride + 4 * row, source_stride)


@inlined
def _copy_plane(address: int, target: int, source: int, columns: int, width: int) -> None:
    if width == 4:
        _copy_plane_4(address, target, source, columns)
    elif width == 8:
        _copy_plane_8(address, target, source, columns)
    elif width == 1:
        _copy_plane_1(address, target, source, columns)
    elif width == 2:
        _copy_plane_2(address, target, source, columns)
    else:
        plane = _Plane(address)
        target_stride, source_stride = plane.target_stride, plane.source_stride
        for _ in range(plane.rows):
            for column in range(columns):
                move(target + column * target_stride, source + column * source_stride, width)
            target += plane.target_row_stride
            source += plane.source_row_stride


@inlined
def _take_axis(address: int, axis: int) -> tuple[int, int, int]:
    """Remove an axis from a box, if it has any left. Return its count, target stride and source stride."""
    box = Box(address)
    if axis < 0:
        return 1, 0, 0
    taken = box.counts[axis], box.target_strides[axis], box.source_strides[axis]
    box.rank -= 1
    for later in range(axis, box.rank):
        box.counts[later] = box.counts[later + 1]
        box.target_strides[later] = box.target_strides[later + 1]
        box.source_strides[later] = box.source_strides[later + 1]
    return taken


@inlined
def _has_runs(address: int) -> bool:
    """Return whether the elements along the innermost axis lie together on both sides."""
    box = Box(address)
    return box.rank > 0 and box.source_strides[box.rank - 1] == box.target_strides[box.rank - 1] == box.width


@inlined
def _take_plane(address: int, plane_address: int) -> int:
    """Move two axes from a box to a plane. Returns how many columns to copy down all rows before the next ones."""
    box, plane = Box(address), _Plane(plane_address)
    columns = _take_axis(address, box.rank - 1)
    tile, row_axis = columns[0], box.rank - 1
    if box.width < _CACHE_LINE and abs(columns[2]) >= _SIDE * box.width:
        # A transpose: go down the axis along which the source is dense, so that its cache lines are read once.
        for axis in range(box.rank):
            if box.source_strides[axis] == box.width:
                tile, row_axis = _TILE, axis
    rows = _take_axis(address, row_axis)
    if columns[0] < _SHORT_ROW <= rows[0] and box.width < _CACHE_LINE:
        rows, columns, tile = columns, rows, _LONG_TILE if rows[1] < _CACHE_LINE else _TILE
    plane.rows, plane.target_row_stride, plane.source_row_stride = rows
    plane.columns, plane.target_stride, plane.source_stride = columns
    return tile


@routine
def _copy_here(address: int) -> None:
    box = Box(address)
    if _has_runs(address):
        box.rank -= 1
        box.width *= box.counts[box.rank]
    plane = _Plane(on_stack(_Plane))
    tile = _take_plane(address, address_of(plane))
    planes = 1
    for axis in range(box.rank):
        planes *= box.counts[axis]
    for number in range(planes):
        target, source = box.target, box.source
        for axis in range(box.rank - 1, -1, -1):
            number, index = divmod(number, box.counts[axis]) if axis else (0, number)
            target += index * box.target_strides[axis]
            source += index * box.source_strides[axis]
        if _is_transpose(address_of(plane), box.width):
            _transpose_plane(address_of(plane), target, source)
            continue
        first = 0
        while first < plane.columns:
            columns = min(tile, plane.columns - first)
            _copy_plane(
                address_of(plane),
                target + first * plane.target_stride,
                source + first * plane.source_stride,
                columns,
                box.width,
            )
            first += tile


class _Job(Struct):
    box: int
    axis: int  # the one that is shared out
    tasks: int


@routine
def _copy_share(address: int, task: int, worker: int) -> None:
    job, share = _Job(address), Box(on_stack(Box))
    copy_bytes(address_of(share), job.box, size_of(Box))
    count = share.counts[job.axis]
    first = count * task // job.tasks
    share.counts[job.axis] = count * (task + 1) // job.tasks - first
    share.source += first * share.source_strides[job.axis]
    share.target += first * share.target_strides[job.axis]
    _copy_here(address_of(share))


@inlined
def _axis_to_share(address: int, threads: int) -> int:
    """Return the outermost axis that divides evenly enough among the threads, or else the longest."""
    box, longest = Box(address), 0
    for axis in range(box.rank):
        if box.counts[axis] >= 4 * threads or box.counts[axis] % threads == 0:
            return axis
        if box.counts[axis] > box.counts[longest]:
            longest = axis
    return longest


@routine
def _copy(context: int, address: int) -> None:
    box = Box(address)
    count = 1
    for axis in range(box.rank):
        count *= box.counts[axis]
    if count == 0:
        return
    work = count * box.width // BYTES_A_NANOSECOND // 2
    if box.rank and box.source_strides[box.rank - 1]:
        work += count // box.counts[box.rank - 1] if _has_runs(address) else count // 4
    tasks = task_count(context, work, count)
    if tasks < 2:
        _copy_here(address)
        return
    job = _Job(on_stack(_Job))
    threads = Context(context).threads
    job.box, job.axis = address, _axis_to_share(address, threads)
    job.tasks = min(tasks, box.counts[job.axis], max(threads, box.counts[job.axis] // _TILE))
    parallel_for(context, address_of(_copy_share), address_of(job), job.tasks, work)


def copier() -> Callable[[int, int], None]:
    """Make the unit, which takes a context and a box."""
    from jitflow.codegen.shuffles import teach_transpose

    teach_transpose(_transpose_square, _SIDE)
    return _copy
