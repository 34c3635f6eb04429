"""Two-dimensional convolution and its gradients by cuDNN. The constants are those of its headers."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from ctypes import byref, c_float, c_int32, c_size_t, c_void_p
from typing import NamedTuple

from jitflow.cuda.libraries.loading import (
    LARGEST_SIZE,
    MOST_WORKSPACE_BYTES,
    Library,
    NotSupportedError,
    find,
    one_and_zero,
)
from jitflow.cuda.memory import Tensor
from jitflow.cuda.queues import Queue
from jitflow.ops.neural.windows import Span

FORWARD, BACKWARD_DATA, BACKWARD_FILTER = "Forward", "BackwardData", "BackwardFilter"

_REAL = {4: 0, 8: 1}  # cudnnDataType_t, by itemsize
_NHWC = _CROSS_CORRELATION = _DETERMINISTIC = 1
_DEFAULT_MATH, _FMA_MATH = 0, 3  # the first allows TF32
_MOST_ALGORITHMS = 8
_ALIGNMENT = 16
_LOCK = threading.Lock()  # a handle serves one thread at a time


class Problem(NamedTuple):
    """The image is padded by `span.before` on both sides. The filter is [count, height, width, depth]."""

    direction: str
    image: Tensor
    filter: Tensor
    output: Tensor
    spans: Sequence[Span]
    is_narrow: bool  # the operands are widened 16-bit floats, which the tensor cores' TF32 holds exactly


class _Performance(ctypes.Structure):
    _fields_ = (
        *(("algorithm", c_int32), ("status", c_int32), ("time", c_float), ("memory", c_size_t)),
        *(("determinism", c_int32), ("math", c_int32), ("reserved", c_int32 * 3)),
    )


class _Cudnn(Library):
    name, not_supported, out_of_memory = "cudnn", range(3000, 4000), (4003, 4004)

    def described(self, stack: ExitStack, kind: str, rank: str, *arguments: int) -> c_void_p:
        made = self.create(stack, f"Create{kind}Descriptor", f"Destroy{kind}Descriptor")
        self.call(f"Set{kind}{rank}Descriptor", made, *map(int, arguments))
        return made


def is_installed() -> bool:
    return bool(find(_Cudnn.name))


def convolve(queue: Queue, problem: Problem) -> bool:
    """Queue the work that fills in the output, or a gradient in place of the image or the filter, if cuDNN can."""
    tensors = problem.image, problem.filter, problem.output
    fits = all(0 < x.size <= LARGEST_SIZE and not x.address % _ALIGNMENT for x in tensors)
    return fits and queue.call_library(_convolve, problem)


def _convolve(queue: Queue, problem: Problem) -> bool:
    library, (direction, image, weights, output, spans, is_narrow) = queue.library(_Cudnn), problem
    real, math = _REAL[image.dtype.itemsize], _DEFAULT_MATH if is_narrow else _FMA_MATH
    with _LOCK, suppress(NotSupportedError), ExitStack() as stack:
        x, y = [(library.described(stack, "Tensor", "4d", _NHWC, real, *_nchw(t)), t) for t in (image, output)]
        w = library.described(stack, "Filter", "4d", real, _NHWC, *_nchw(weights)), weights
        strides_and_pads = [getattr(span, name) for name in ("before", "stride", "dilation") for span in spans]
        convolution = library.described(stack, "Convolution", "2d", *strides_and_pads, _CROSS_CORRELATION, real)
        library.call("SetConvolutionGroupCount", convolution, int(image.shape[3] // weights.shape[3]))
        library.call("SetConvolutionMathType", convolution, math)
        library.call("SetStream", library.handle, c_void_p(queue.stream))

        roles = {FORWARD: (x, w, y), BACKWARD_DATA: (w, y, x), BACKWARD_FILTER: (x, y, w)}[direction]
        first, second, result = [(descriptor, c_void_p(tensor.address)) for descriptor, tensor in roles]
        ranked, found = (_Performance * _MOST_ALGORITHMS)(), c_int32()
        question = library.handle, first[0], second[0], convolution, result[0], _MOST_ALGORITHMS
        library.call(f"GetConvolution{direction}Algorithm_v7", *question, byref(found), ranked)
        for each in ranked[: found.value]:
            if not each.status and each.determinism == _DETERMINISTIC and each.memory <= MOST_WORKSPACE_BYTES:
                # The ranking may have assumed another kind of arithmetic, which needs other room.
                size = f"GetConvolution{direction}WorkspaceSize"
                library.call(size, *question[:-1], each.algorithm, byref(needed := c_size_t()))
                workspace, (one, zero) = queue.take(needed.value), one_and_zero(image.dtype.itemsize)
                method = convolution, each.algorithm, c_void_p(workspace.address), needed
                library.call(f"Convolution{direction}", library.handle, one, *first, *second, *method, zero, *result)
                return True
    return False


def _nchw(x: Tensor) -> list[int]:
    return [x.shape[axis] for axis in (0, 3, 1, 2)]
