"""Matrix products: by cuBLASLt where it is installed and takes them, and otherwise as a nest."""

from __future__ import annotations

import math

from jitflow.cuda.launchers.rows import Rows
from jitflow.cuda.launchers.table import Call, has_floats, launcher
from jitflow.cuda.libraries import cublas
from jitflow.cuda.libraries.cublas import Matrices, Products
from jitflow.cuda.memory import Tensor
from jitflow.cuda.queues import Queue
from jitflow.cuda.strides import Window, extracted
from jitflow.ops.maths.layout import Dims
from jitflow.passes.rules.widening import WIDENED_ATTR

_BIAS_ALIGNMENT = 16


def _matrices(gpu: Queue, x: Tensor, batch: Dims, is_transposed: bool) -> Matrices:
    if math.prod(x.shape[:-2]) == 1:
        return Matrices(x, is_transposed, 0)
    repeated = extracted(gpu, x, Window.whole(x.shape).broadcast((*batch, *x.shape[-2:])))
    return Matrices(repeated, is_transposed, math.prod(x.shape[-2:]))


def _products(call: Call, x: Tensor, y: Tensor) -> Products:
    gpu, names = call.gpu, ("transpose_a", "transpose_b") if "transpose_a" in call.attrs else ("adj_x", "adj_y")
    result = gpu.empty(call.shapes(x, y)[0], x.dtype)
    transposes_x, transposes_y = (call.attrs[name] for name in names)
    batch, (rows, columns), depth = result.shape[:-2], result.shape[-2:], x.shape[-2 if transposes_x else -1]
    if math.prod(y.shape[:-2]) == 1 and not transposes_x:  # all the rows meet one matrix
        batch, rows = (), math.prod(batch) * rows
        x = x.reshape((rows, depth))
    a, b = _matrices(gpu, x, batch, transposes_x), _matrices(gpu, y, batch, transposes_y)
    return Products((math.prod(batch), rows, columns, depth), a, b, result, WIDENED_ATTR in call.attrs)


def multiplied_by_library(call: Call, x: Tensor, y: Tensor, bias: Tensor, *, has_relu: bool) -> Tensor | None:
    """Return the product plus a bias, or None if cuBLASLt does not take it."""
    products = _products(call, x, y)._replace(bias=bias, has_relu=has_relu)
    fits = (bias.size, bias.dtype) == (products.sizes[2], x.dtype) and not bias.address % _BIAS_ALIGNMENT
    return products.result if fits and cublas.multiply(call.gpu, products) else None


@launcher("MatMul BatchMatMul BatchMatMulV2", accepts=has_floats, library="cublasLt")
def multiply(call: Call, x: Tensor, y: Tensor) -> list[Tensor]:
    (count, rows, columns, depth), a, b, result, *_ = products = _products(call, x, y)
    if not result.size or cublas.multiply(call.gpu, products):
        return [result]
    nest = Rows(call, (count, rows, depth, columns), [2])
    left, right = Window(nest.dims, 0, (*a.strides, 0)), Window(nest.dims, 0, (b.stride, 0, *b.strides[1:]))
    return nest.launch_dot(result.shape, nest.read(a.tensor, left), nest.read(b.tensor, right))
