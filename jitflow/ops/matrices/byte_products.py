"""The exact product of unsigned bytes with signed ones, which quantised models use."""

from __future__ import annotations

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.static import Static

BYTE_MATMUL = "_ByteMatMul"
PANEL_COLUMNS, GROUP = 64, 4  # an instruction adds up the products of a group of bytes


def packed(matrix: Array) -> Array:
    """Return a matrix as `[panels, groups, PANEL_COLUMNS, GROUP]`, padded with zeros."""
    padded = np.pad(matrix, [(0, -len(matrix) % GROUP), (0, -matrix.shape[1] % PANEL_COLUMNS)])
    split = padded.reshape(len(padded) // GROUP, GROUP, padded.shape[1] // PANEL_COLUMNS, PANEL_COLUMNS)
    return np.ascontiguousarray(split.transpose(2, 0, 3, 1))


def _product_shape(a: Static, panels: Static) -> Shape:
    count, groups, *group = with_rank(panels, 4, "panels")
    if a.shape is None or count is None or groups is None:
        return None
    depth = a.shape[-1] if a.shape else -1
    if group != [PANEL_COLUMNS, GROUP] or (isinstance(depth, int) and depth != groups * GROUP):
        raise InvalidArgumentError("the depths of the matrices differ")
    return (*a.shape[:-1], count * PANEL_COLUMNS)


@op(BYTE_MATMUL, "a: uint8, panels: int8 -> product: int32", check=_product_shape, compute_bound=True)
def byte_matmul(a: Array, panels: Array) -> Array:
    """Multiply bytes in float64, which holds these sums exactly, since BLAS has no integer products."""
    matrix = panels.transpose(1, 3, 0, 2).reshape(a.shape[-1], len(panels) * PANEL_COLUMNS)
    return (a.astype(np.float64) @ matrix.astype(np.float64)).astype(np.int64).astype(np.int32)
