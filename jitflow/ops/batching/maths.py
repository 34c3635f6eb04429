"""Batching rules for reductions, matrix products, factorisations and Fourier transforms."""

from __future__ import annotations

from jitflow.ops.batching.rules import (
    MIXES_ROWS,
    AxisMap,
    OpCall,
    Outputs,
    OverLastAxes,
    all_but,
    over_first_axis,
    right_aligned,
    rule,
    without,
)
from jitflow.ops.batching.values import BatchAxis, Conjunction, Mixed, Value
from jitflow.ops.matrices.products import parse_equation
from jitflow.ops.static import Static


def _reduced_axes(call: OpCall) -> AxisMap:
    return (all_but if call.attrs.get("keep_dims") else without)(call.rank(0), call.constants(1))


@rule("Sum Mean Prod Max Min Any EuclideanNorm ReduceJoin", is_total=True)
def reduction(call: OpCall) -> BatchAxis | Outputs:
    if _reduced_axes(call)[call.batch(0).axis] is None:
        static = Static(call.statics[0].shape)
        return [Mixed(static, MIXES_ROWS, Value(static))]
    return call.follow({0: _reduced_axes(call)})


@rule("All")
def conjunction(call: OpCall) -> BatchAxis | Outputs:
    if _reduced_axes(call)[call.batch(0).axis] is None:
        return [Conjunction(Static(call.statics[0].shape))]
    return reduction(call)


@rule("ArgMax ArgMin")
def index_reduction(call: OpCall) -> BatchAxis:
    return call.follow({0: without(call.rank(0), call.constants(1))})


def _matrix_axes(first: int, trans_a: bool, trans_b: bool) -> tuple[AxisMap, AxisMap]:
    """Return where the last two axes of each operand go, if the product's rows are on axis `first`."""
    return [first, None][:: -1 if trans_a else 1], [None, first + 1][:: -1 if trans_b else 1]


@rule("MatMul SparseMatMul")
def matmul(call: OpCall) -> BatchAxis:
    return call.follow(dict(enumerate(_matrix_axes(0, call.attrs["transpose_a"], call.attrs["transpose_b"]))))


@rule("BatchMatMul BatchMatMulV2 BatchMatMulV3")
def batch_matmul(call: OpCall) -> BatchAxis:
    leading = max(call.rank(0), call.rank(1)) - 2
    matrices = _matrix_axes(leading, call.attrs["adj_x"], call.attrs["adj_y"])
    maps = {index: [*right_aligned(call.rank(index) - 2, leading), *axes] for index, axes in enumerate(matrices)}
    return call.follow(maps, broadcasts=call.definition.name != "BatchMatMul")


@rule("Einsum")
def einsum(call: OpCall) -> BatchAxis:
    operands, result = parse_equation(call.attrs["equation"], len(call.inputs))
    spares = [call.rank(index) - len(labels) + 1 if "." in labels else 0 for index, labels in enumerate(operands)]

    def expanded(labels: str, spare: int) -> list[str | int]:
        """Return the labels, with a number counted from the right for each axis that an ellipsis stands for."""
        front, dot, back = labels.partition(".")
        return [*front, *range(-spare if dot else 0, 0), *back]

    targets = expanded(result, max(spares))
    maps = {
        index: [targets.index(label) if targets.count(label) == 1 else None for label in expanded(labels, spare)]
        for index, (labels, spare) in enumerate(zip(operands, spares, strict=True))
    }
    batch = call.follow(maps, broadcasts=True)
    return call.follow(maps, broadcasts=isinstance(targets[batch.axis], int))  # only an ellipsis broadcasts


rule("Softmax LogSoftmax FFT IFFT RFFT IRFFT")(OverLastAxes(1))
rule("FFT2D IFFT2D RFFT2D IRFFT2D Cholesky MatrixInverse MatrixDeterminant LogMatrixDeterminant Qr Lu")(OverLastAxes(2))
rule("FFT3D IFFT3D RFFT3D IRFFT3D")(OverLastAxes(3))
rule("Cross")(OverLastAxes(1, (0, 1)))
rule("SparseSoftmaxCrossEntropyWithLogits")(over_first_axis(0, 1))
rule("Mfcc")(over_first_axis(0))
rule("AudioSpectrogram")(lambda call: call.follow({0: [None, 0]}))


@rule("SoftmaxCrossEntropyWithLogits")
def cross_entropy(call: OpCall) -> BatchAxis:
    return call.follow({index: right_aligned(call.rank(index) - 1, 1) for index in (0, 1)}, broadcasts=True)


@rule("MatrixSolve MatrixTriangularSolve")
def solve(call: OpCall) -> BatchAxis:
    leading = max(call.rank(0), call.rank(1)) - 2
    return call.follow({index: right_aligned(call.rank(index) - 2, leading) for index in (0, 1)})
