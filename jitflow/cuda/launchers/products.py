"""Matrix products: by cuBLAS where it is installed, and otherwise by a tiled kernel."""

from __future__ import annotations

import math
from typing import Any

from numba import cuda

from jitflow.cuda import cublas
from jitflow.cuda.cublas import Matrices
from jitflow.cuda.detection import IS_SIMULATED
from jitflow.cuda.gpu import Gpu
from jitflow.cuda.kernel import MOST_BLOCKS, Kernel
from jitflow.cuda.launchers.table import Call, has_floats, launcher
from jitflow.cuda.memory import Tensor
from jitflow.cuda.strides import Window, extracted
from jitflow.ops.maths.layout import Dims

_TILE = 2 if IS_SIMULATED else 16


@Kernel
def _tiled_product(out: Any, sizes: Dims, a: Any, a_strides: Dims, b: Any, b_strides: Dims, zero: Any) -> None:
    """Compute a tiled GEMM. Each thread of a block loads one element of both operands' tiles, and shares it."""
    a_tile = cuda.shared.array((_TILE, _TILE), out.dtype)
    b_tile = cuda.shared.array((_TILE, _TILE), out.dtype)
    count, rows, columns, depth = sizes
    down, across = (rows + _TILE - 1) // _TILE, (columns + _TILE - 1) // _TILE
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    for tile in range(cuda.blockIdx.x, count * down * across, cuda.gridDim.x):
        matrix, row, column = tile // (down * across), tile // across % down * _TILE + y, tile % across * _TILE + x
        a_row, b_column = matrix * a_strides[0] + row * a_strides[1], matrix * b_strides[0] + column * b_strides[2]
        total = zero
        for start in range(0, depth, _TILE):
            a_tile[y, x] = a[a_row + (start + x) * a_strides[2]] if row < rows and start + x < depth else zero
            b_tile[y, x] = b[b_column + (start + y) * b_strides[1]] if column < columns and start + y < depth else zero
            cuda.syncthreads()
            for place in range(_TILE):
                total += a_tile[y, place] * b_tile[place, x]
            cuda.syncthreads()
        if row < rows and column < columns:
            out[(matrix * rows + row) * columns + column] = total


def _matrices(gpu: Gpu, x: Tensor, batch: Dims, is_flipped: bool) -> Matrices:
    if math.prod(x.shape[:-2]) == 1:
        return Matrices(x, is_flipped, 0)
    repeated = extracted(gpu, x, Window.whole(x.shape).broadcast((*batch, *x.shape[-2:])))
    return Matrices(repeated, is_flipped, math.prod(x.shape[-2:]))


@launcher("MatMul BatchMatMul BatchMatMulV2", accepts=has_floats)
def multiply(call: Call, x: Tensor, y: Tensor) -> list[Tensor]:
    gpu, flags = call.gpu, ("transpose_a", "transpose_b") if call.node.op == "MatMul" else ("adj_x", "adj_y")
    result = gpu.empty(call.shapes(x, y)[0], x.dtype)
    if not result.size:
        return [result]
    batch, (rows, columns) = result.shape[:-2], result.shape[-2:]
    a, b = (_matrices(gpu, each, batch, call.attrs[flag]) for each, flag in zip((x, y), flags, strict=True))
    sizes = (math.prod(batch), rows, columns, x.shape[-2 if a.is_flipped else -1])
    if not cublas.multiply(gpu, result, sizes, a, b):
        blocks = min(sizes[0] * -(-rows // _TILE) * -(-columns // _TILE), MOST_BLOCKS)
        operands = (a.tensor, a.strides, b.tensor, b.strides)
        gpu.launch_grid(_tiled_product, blocks, (_TILE, _TILE), result, sizes, *operands, x.dtype.type(0))
    return [result]
