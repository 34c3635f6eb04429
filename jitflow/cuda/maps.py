"""Elementwise kernels: a traced expression in a loop over the grid."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numba import cuda

from jitflow.cuda.expressions import NAMES, TracedExpression, trace
from jitflow.cuda.gpu import Gpu
from jitflow.cuda.kernel import Kernel
from jitflow.cuda.memory import Operand, Tensor
from jitflow.cuda.strides import Window, coalesced, offset_of
from jitflow.ops.maths.layout import Dims

# The ways to read an operand, as text for its number.
_BY_VALUE = "in{0}"
_SINGLE = "in{0}[0]"
_DENSE = "in{0}[index]"
_STRIDED = "in{0}[offset_of(index, shape, strides{0})]"

_traced = lru_cache(maxsize=1024)(trace)


def compute(gpu: Gpu, expression: Callable[..., Any], *operands: Operand) -> list[Tensor]:
    """Return the results of an expression, which is a lasting function, on operands that broadcast together."""
    shape = np.broadcast_shapes(*[x.shape for x in operands])
    return launch_map(gpu, _traced(expression, tuple([x.dtype for x in operands])), operands, shape)


def launch_map(gpu: Gpu, traced: TracedExpression, operands: Sequence[Operand], shape: Dims) -> list[Tensor]:
    """Launch an elementwise kernel. A host scalar goes in with the launch, and needs no copy."""
    inputs = [gpu.resident(x) if isinstance(x, Tensor) or x.size != 1 else x.flat[0] for x in operands]
    shapes = tuple([x.shape if isinstance(x, Tensor) else None for x in inputs])
    reads, geometry = _accesses(shapes, shape)
    results = [gpu.empty(shape, dtype) for dtype in traced.result_types]
    gpu.launch(_kernel(traced, reads), math.prod(shape), *results, *inputs, *geometry)
    return results


@lru_cache(maxsize=4096)
def _accesses(shapes: tuple[Dims | None, ...], shape: Dims) -> tuple[tuple[str, ...], tuple[Dims, ...]]:
    """Return how each operand is read, and the shape and strides that the strided ones need."""
    ways = {math.prod(shape): _DENSE, 1: _SINGLE}
    reads = tuple(_BY_VALUE if each is None else ways.get(math.prod(each), _STRIDED) for each in shapes)
    strided = [each for each, read in zip(shapes, reads, strict=True) if each is not None and read == _STRIDED]
    if not strided:
        return reads, ()
    sizes, strides = coalesced(shape, [Window.whole(each).broadcast(shape).strides for each in strided])
    return reads, (sizes, *strides)


@lru_cache(maxsize=4096)
def _kernel(traced: TracedExpression, reads: tuple[str, ...]) -> Kernel:
    scope = {**NAMES, "cuda": cuda, "offset_of": offset_of, "__name__": __name__}
    exec("\n".join(_source(traced, reads)), scope)
    return Kernel(scope["elementwise"])


def _source(traced: TracedExpression, reads: tuple[str, ...]) -> Iterator[str]:
    strides = [f"strides{number}" for number, read in enumerate(reads) if read == _STRIDED]
    parameters = [f"out{number}" for number in range(len(traced.results))]
    parameters += [f"in{number}" for number in range(len(reads))]
    parameters += ["shape", *strides] if strides else []
    body = [f"x{number} = {read.format(number)}" for number, read in enumerate(reads)]
    body += traced.lines
    body += [f"out{number}[index] = {result}" for number, result in enumerate(traced.results)]
    yield f"def elementwise(count, {', '.join(parameters)}):"
    yield "    for index in range(cuda.grid(1), count, cuda.gridsize(1)):"
    yield from (f"        {line}" for line in body)
