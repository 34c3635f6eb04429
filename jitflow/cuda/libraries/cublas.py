"""Matrix products, with a bias and a ReLU, by cuBLASLt. The constants are those of cublasLt.h."""

from __future__ import annotations

import ctypes
from contextlib import ExitStack, suppress
from ctypes import byref, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple

from jitflow.cuda.libraries.loading import LARGEST_SIZE, Library, NotSupportedError, find, one_and_zero
from jitflow.cuda.memory import Tensor
from jitflow.cuda.queues import Queue
from jitflow.ops.maths.layout import Dims

_REAL = {4: 0, 8: 1}  # cudaDataType, by itemsize
_COMPUTE, _COMPUTE_TF32 = {4: 68, 8: 70}, 77
_TRANSA, _TRANSB, _EPILOGUE, _BIAS_POINTER = 3, 4, 7, 8
_PLAIN, _RELU, _BIAS = 1, 2, 4
_BATCH_COUNT, _BATCH_OFFSET = 5, 6
_MAX_WORKSPACE, _MIN_ALIGNMENT_A = 1, 5  # those of B, C and D follow
_WORKSPACE_BYTES = 32 << 20
_BEST_ALIGNMENT = 256


class Matrices(NamedTuple):
    """One operand of a batch of products."""

    tensor: Tensor
    is_transposed: bool
    stride: int  # from one matrix to the next; 0 if one serves all products

    @property
    def strides(self) -> Dims:
        """Return the strides along the batch, and along the rows and the columns as they are multiplied."""
        width = self.tensor.shape[-1]
        return (self.stride, 1, width) if self.is_transposed else (self.stride, width, 1)


class Products(NamedTuple):
    sizes: Dims  # their number, rows, columns and inner size
    a: Matrices
    b: Matrices
    result: Tensor
    is_narrow: bool  # the operands are widened 16-bit floats, which the tensor cores' TF32 holds exactly
    bias: Tensor | None = None
    has_relu: bool = False


class _Heuristic(ctypes.Structure):
    _fields_ = (("algorithm", c_uint64 * 8), ("workspace", c_size_t), ("state", c_int32), ("rest", c_int32 * 5))


class _CublasLt(Library):
    name, not_supported, out_of_memory = "cublasLt", range(15, 16), (3,)

    def described(self, stack: ExitStack, kind: str, arguments: list[Any], attributes: dict[int, Any]) -> c_void_p:
        made = self.create(stack, f"{kind}Create", f"{kind}Destroy", *arguments)
        for attribute, value in attributes.items():
            self.call(f"{kind}SetAttribute", made, attribute, byref(value), c_size_t(ctypes.sizeof(value)))
        return made


def multiply(queue: Queue, products: Products) -> bool:
    """Queue the products, if cuBLASLt can."""
    fits = 0 < min(products.sizes) <= max(products.sizes) <= LARGEST_SIZE
    return bool(find(_CublasLt.name)) and fits and queue.call_library(_multiply, products)


def _multiply(queue: Queue, products: Products) -> bool:
    library, (count, rows, columns, depth), result = queue.library(_CublasLt), products.sizes, products.result
    size = result.dtype.itemsize
    # The library stores by columns, so it sees each matrix transposed, and is asked for the product in reverse order.
    c = Matrices(result, False, rows * columns)
    operands = [(products.b, columns, depth), (products.a, depth, rows), (c, columns, rows), (c, columns, rows)]
    settings: dict[int, Any] = {_TRANSA: c_int32(products.b.is_transposed), _TRANSB: c_int32(products.a.is_transposed)}
    settings[_EPILOGUE] = c_uint32(_RELU * products.has_relu | _BIAS * bool(products.bias) or _PLAIN)
    settings |= {_BIAS_POINTER: c_void_p(products.bias.address)} if products.bias else {}
    wishes: dict[int, Any] = {_MAX_WORKSPACE: c_uint64(_WORKSPACE_BYTES)}
    with suppress(NotSupportedError), ExitStack() as stack:
        compute = _COMPUTE_TF32 if products.is_narrow and size == 4 else _COMPUTE[size]
        operation, layouts = library.described(stack, "MatmulDesc", [compute, _REAL[size]], settings), []
        for place, (x, *shape) in enumerate(operands):
            height, width = shape[::-1] if x.is_transposed else shape
            batch = {_BATCH_COUNT: c_int32(count), _BATCH_OFFSET: c_int64(x.stride)}
            sizes = [_REAL[size], c_uint64(height), c_uint64(width), c_int64(height)]
            layouts.append(library.described(stack, "MatrixLayout", sizes, batch))
            multiples = x.tensor.address | x.stride * size | _BEST_ALIGNMENT
            wishes[_MIN_ALIGNMENT_A + place] = c_uint32(multiples & -multiples)
        preference, best, found = library.described(stack, "MatmulPreference", [], wishes), _Heuristic(), c_int32()
        library.call(
            "MatmulAlgoGetHeuristic", library.handle, operation, *layouts, preference, 1, byref(best), byref(found)
        )
        if not found.value:
            return False
        workspace, (one, zero) = queue.take(best.workspace), one_and_zero(size)
        a, b, c_and_d, _ = [(c_void_p(x.tensor.address), y) for (x, *_), y in zip(operands, layouts, strict=True)]
        tail = byref(best), c_void_p(workspace.address), c_size_t(best.workspace), c_void_p(queue.stream)
        library.call("Matmul", library.handle, operation, one, *a, *b, zero, *c_and_d, *c_and_d, *tail)
        return True
    return False
