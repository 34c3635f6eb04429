"""Matrix products: by cuBLAS where it is installed, and otherwise as a nest."""

from __future__ import annotations

import math

from jitflow.cuda import cublas
from jitflow.cuda.cublas import Matrices
from jitflow.cuda.gpu import Gpu
from jitflow.cuda.launchers.rows import Rows
from jitflow.cuda.launchers.table import Call, has_floats, launcher
from jitflow.cuda.memory import Tensor
from jitflow.cuda.strides import Window, extracted
from jitflow.ops.maths.layout import Dims


def _matrices(gpu: Gpu, x: Tensor, batch: Dims, is_flipped: bool) -> Matrices:
    if math.prod(x.shape[:-2]) == 1:
        return Matrices(x, is_flipped, 0)
    repeated = extracted(gpu, x, Window.whole(x.shape).broadcast((*batch, *x.shape[-2:])))
    return Matrices(repeated, is_flipped, math.prod(x.shape[-2:]))


@launcher("MatMul BatchMatMul BatchMatMulV2", accepts=has_floats)
def multiply(call: Call, x: Tensor, y: Tensor) -> list[Tensor]:
    gpu, flags = (
        call.gpu,
        ("transpose_a", "transpose_b") if "transpose_a" in call.attrs else ("adj_x", "adj_y"),
    )
    result = gpu.empty(call.shapes(x, y)[0], x.dtype)
    if not result.size:
        return [result]
    batch, (rows, columns) = result.shape[:-2], result.shape[-2:]
    a, b = (_matrices(gpu, each, batch, call.attrs[flag]) for each, flag in zip((x, y), flags, strict=True))
    sizes = (math.prod(batch), rows, columns, x.shape[-2 if a.is_flipped else -1])
    if cublas.multiply(gpu, result, sizes, a, b):
        return [result]
    nest = Rows(call, (sizes[0], rows, sizes[3], columns), [2])
    left, right = Window(nest.dims, 0, (*a.strides, 0)), Window(nest.dims, 0, (b.step, 0, *b.strides[1:]))
    return nest.launch_dot(result.shape, nest.read(a.tensor, left), nest.read(b.tensor, right))
