"""Packing and unpacking of float32 weights, a few panels at a time. `panels` describes the layout."""

from __future__ import annotations

import math

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array
from jitflow.native.arrays import Held, array_at, shape_of
from jitflow.native.containers import share
from jitflow.native.storage import ANY_THREAD
from jitflow.native.values import VIEW, Value, new_descriptor, retain
from jitflow.ops.matrices.panels import (
    BFLOAT16,
    BLOCK_DEPTH,
    FLOAT32,
    INT8,
    PACKED,
    PANEL_COLUMNS,
    PANEL_GROUP,
    WEIGHT_BLOCK_BYTES,
    Packing,
    packing_of,
)

_LINE = 64
_PIECE_ELEMENTS = 1 << 16  # so that NumPy's temporaries stay in the cache
_MOST_LEVEL_SUM = 126  # rounding four levels may add 2, and 255 * 128 fits 16 bits
_LEAST_SCALE = 1e-30


def matrix_shape(shape: tuple[int, ...], transposed: bool) -> tuple[int, int]:
    """Return the depth and the columns of the matrix that a tensor stands for."""
    rows, last = math.prod(shape[:-1]), shape[-1]
    return (last, rows) if transposed else (rows, last)


def packed_bytes(shape: tuple[int, ...], transposed: bool, form: int) -> int:
    return math.prod(_extent(*matrix_shape(shape, transposed), form))


def _extent(depth: int, columns: int, form: int) -> tuple[int, int]:
    """Return the number of panels, and the bytes in each: an odd number of lines, so that they share no cache set."""
    group = 1 if form == FLOAT32 else PANEL_GROUP
    size = -(-depth // BLOCK_DEPTH) * WEIGHT_BLOCK_BYTES if form == INT8 else depth * _LINE // (1 + (form == BFLOAT16))
    return -(-columns // (PANEL_COLUMNS * group)) * group, (-(-size // _LINE) | 1) * _LINE


def pack(tensor: Array, transposed: bool, form: int, block: Held, offset: int) -> Held | None:
    """Return the tensor packed into a part of `block`, or None if the form cannot hold its values."""
    depth, columns = matrix_shape(tensor.shape, transposed)
    held = Held(new_descriptor(ANY_THREAD, PACKED, 0, tensor.ndim, Packing.BYTES))
    value, packing = Value(held.handle), packing_of(held.handle)
    value.size, value.flags, value.base = tensor.size, VIEW, retain(block.handle)
    for axis, size in enumerate(tensor.shape):
        value.dims[axis] = size
    share(held.handle)
    packing.form, packing.transposed, packing.depth, packing.columns = form, transposed, depth, columns
    packing.panels, packing.panel_stride = Value(block.handle).data + offset, _extent(depth, columns, form)[1]
    matrix = tensor.T if transposed else tensor.reshape(depth, columns)
    rows = -(-depth // BLOCK_DEPTH) * BLOCK_DEPTH if form == INT8 else depth
    for first, target in _pieces(packing):
        piece, width = matrix[:, first : first + len(target) * PANEL_COLUMNS], len(target) * PANEL_COLUMNS
        if piece.shape != (rows, width):
            piece = np.pad(piece, [(0, rows - depth), (0, width - piece.shape[1])])
        with np.errstate(all="ignore"):
            if form == INT8:
                if not _quantise(np.ascontiguousarray(piece), target):
                    return None
            else:
                view = _floats_in(target, depth, form)
                view[...] = piece.reshape(view.shape)
    return held


def unpack(handle: int) -> Array:
    """Return the float32 tensor that a packed value stands for."""
    packing, tensor = packing_of(handle), np.empty(shape_of(handle), np.float32)
    matrix = tensor.T if packing.transposed else tensor.reshape(packing.depth, packing.columns)
    for first, source in _pieces(packing):
        floats = _dequantise(source) if packing.form == INT8 else _floats_in(source, packing.depth, packing.form)
        target = matrix[:, first : first + len(source) * PANEL_COLUMNS]
        target[...] = floats.reshape(-1, len(source) * PANEL_COLUMNS)[: packing.depth, : target.shape[1]]
    return tensor


def _pieces(packing: Packing) -> list[tuple[int, Array]]:
    """Return a few panels at a time, as rows of bytes, each with its first column."""
    extent = _extent(packing.depth, packing.columns, packing.form)
    panels = array_at(packing.panels, extent, np.dtype(np.uint8), writable=True)
    count = max(_PIECE_ELEMENTS // (packing.depth * PANEL_COLUMNS), PANEL_GROUP)
    return [(first * PANEL_COLUMNS, panels[first : first + count]) for first in range(0, len(panels), count)]


def _floats_in(panels: Array, depth: int, form: int) -> Array:
    """Return a view of panels whose elements are in the matrix's own order."""
    if form == FLOAT32:
        return panels[:, : depth * _LINE].view(np.float32).reshape(-1, depth, PANEL_COLUMNS).transpose(1, 0, 2)
    halves = panels[:, : depth * _LINE // 2].view(dtypes.bfloat16.dtype)
    return halves.reshape(-1, depth, PANEL_COLUMNS // 2, 2).transpose(1, 0, 3, 2)


def _parts_of(panels: Array) -> tuple[Array, Array, Array]:
    """Return views of the offsets and scales by block, panel and column, and of the levels in the matrix's order."""
    blocks = panels[:, :-_LINE].reshape(len(panels), -1, WEIGHT_BLOCK_BYTES).transpose(1, 0, 2)
    levels = blocks[..., 2 * _LINE :].view(np.int8).reshape(*blocks.shape[:2], -1, PANEL_COLUMNS, 4)
    offsets, scales = blocks[..., :_LINE].view(np.int32), blocks[..., _LINE : 2 * _LINE].view(np.float32)
    return offsets, scales, levels.transpose(0, 2, 4, 1, 3)


def _quantise(piece: Array, panels: Array) -> bool:
    """Quantise each block of each column with a scale of its own. Return False if one is not finite.

    Without VNNI, x86 adds the products of rows 0, 1, 4 and 5 of each eight in 16 bits, and those of the other four. The
    scale is the least at which no activations can overflow such a sum. That is finer than keeping weights to 7 bits.
    """
    offsets, scales, levels = _parts_of(panels)
    fours = piece.reshape(len(scales), -1, 2, 2, 2, piece.shape[1])
    larger_side = np.abs(fours).sum((2, 4)) + np.abs(fours.sum((2, 4)))  # twice the positives' or the negatives' sum
    scale = np.maximum(larger_side.max((1, 2)) / (2 * _MOST_LEVEL_SUM), np.float32(_LEAST_SCALE))
    rounded = np.rint(piece.reshape(len(scales), BLOCK_DEPTH, -1) / scale[:, None])
    scales[...], offsets[...] = scale.reshape(scales.shape), -128 * rounded.sum(1).reshape(offsets.shape)
    for row, plane in enumerate(np.moveaxis(rounded.astype(np.int8).reshape(levels.shape), 2, 0)):
        levels[:, :, row] = plane
    return bool(np.isfinite(scale).all())


def _dequantise(panels: Array) -> Array:
    _, scales, levels = _parts_of(panels)
    return np.ascontiguousarray(levels, np.float32) * scales[:, None, None]
