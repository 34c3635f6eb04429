"""A product's b as a row of panels, made for one block or kept with the value that it came from."""

from __future__ import annotations

from jitflow.codegen.dense.jobs import PACKED_DEPTH_MULTIPLE, PANEL_BYTES
from jitflow.kernels.dense.gemm import WIDEST_TILE, Gemm, Loops
from jitflow.kernels.work import ceil_div
from jitflow.native.derived import find_derived, keep_derived, stamp_of
from jitflow.native.language import inlined, routine
from jitflow.native.primitives import (
    call_address,
    copy_bytes,
)
from jitflow.native.values import Value, is_reusable, new_buffer, release_any

_SEEN, _PACKED, _PACKED_TRANSPOSED, WINOGRAD = 1, 2, 3, 4  # what a value may have derived from it


@inlined
def panel_stride(depth: int) -> int:
    """Return the stride of panels: an odd number of lines, so that neighbours fall in different cache sets."""
    return (((depth + PACKED_DEPTH_MULTIPLE - 1) & -PACKED_DEPTH_MULTIPLE) + 1) * PANEL_BYTES


@inlined
def scratch_bytes(address: int) -> int:
    return Gemm(address).block_width // PANEL_BYTES * Gemm(address).panel_stride


@routine
def pack(address: int, target: int, source: int, width: int, depth: int) -> None:
    gemm = Gemm(address)
    stride, row_stride, column_stride = gemm.panel_stride, gemm.b_stride, gemm.b_column_stride
    if column_stride != gemm.itemsize:
        for offset in range(0, width, PANEL_BYTES):
            columns = min(width - offset, PANEL_BYTES) // gemm.itemsize
            call_address(Loops(gemm.loops).transposed_panel, target, source, column_stride, columns, depth)
            target, source = target + stride, source + columns * column_stride
        return
    panels, rest = divmod(width, PANEL_BYTES)
    for _ in range(depth):
        for panel in range(panels):
            copy_bytes(target + panel * stride, source + panel * PANEL_BYTES, PANEL_BYTES)
        if rest:
            copy_bytes(target + panels * stride, source + panels * PANEL_BYTES, rest)
        target, source = target + PANEL_BYTES, source + row_stride


@routine
def kept_packing(address: int) -> int:
    """Return a reference to all of b, packed, or 0. A value is packed when it is used for the second time unchanged.

    One that is used both plain and transposed stays packed in one way.
    """
    gemm = Gemm(address)
    context, source, depth = gemm.context, gemm.b_value, gemm.depth * gemm.segments
    if not source or is_reusable(source):
        return 0
    tag = _PACKED if gemm.b_column_stride == gemm.itemsize else _PACKED_TRANSPOSED
    stamp = stamp_of(source, 0)
    gemm.panel_stride = panel_stride(depth)
    packed = find_derived(source, stamp | tag)
    if packed and Value(packed).dims[0] == depth:
        return packed
    if packed:  # the same elements, read as a matrix of another shape
        release_any(context, packed)
        return 0
    seen = find_derived(source, stamp | _SEEN)
    other = find_derived(source, stamp | (tag ^ _PACKED ^ _PACKED_TRANSPOSED))
    release_any(context, seen)
    release_any(context, other)
    made = 0 if other else new_buffer(context, ceil_div(gemm.width, PANEL_BYTES) * gemm.panel_stride if seen else 0)
    if not made:
        return 0
    if seen:
        Value(made).dims[0] = depth
        for offset in range(0, gemm.width, WIDEST_TILE):
            target = Value(made).data + offset // PANEL_BYTES * gemm.panel_stride
            columns = gemm.b + offset // gemm.itemsize * gemm.b_column_stride
            pack(address, target, columns, min(gemm.width - offset, WIDEST_TILE), depth)
    keep_derived(context, source, stamp | (tag if seen else _SEEN), made)
    if seen:
        return made
    release_any(context, made)
    return 0
