"""Gradients of the ops that reshape, join, pad and reorder."""

from __future__ import annotations

from jitflow.ops.gradients.terms import Applied, Call, Gradients, Term, Zeros, cast, int32, ops, rule, span, total


@rule("Reshape ExpandDims Squeeze")
def _reshape(node: Applied, dy: Term) -> Gradients:
    return [ops.Reshape(dy, node.x.shape)]


@rule("Fill")
def _fill(node: Applied, dy: Term) -> Gradients:
    return [None, total(dy)]


@rule("BroadcastTo")
def _broadcast_to(node: Applied, dy: Term) -> Gradients:
    return [ops.Reshape(ops.Sum(dy, ops.BroadcastGradientArgs(node.x.shape, node.y.shape)), node.x.shape)]


@rule("Tile")
def _tile(node: Applied, dy: Term) -> Gradients:
    x, multiples = node.inputs
    interleaved = ops.Reshape(ops.Pack(int32(multiples), x.shape, axis=1), [-1])
    return [ops.Sum(ops.Reshape(dy, interleaved), ops.Range(0, 2 * x.rank, 2))]


@rule("OneHot")
def _one_hot(node: Applied, dy: Term) -> Gradients:
    is_on = cast(ops.OneHot(*node.inputs[:2], 1, 0, **node.settings("axis")), node.y.dtype)
    return [None, None, total(dy * is_on), total(dy * (1 - is_on))]


@rule("Range")
def _range(node: Applied, dy: Term) -> Gradients:
    return [total(dy), None, total(dy * cast(span(0, node.y.shape[0]), node.y.dtype))]


@rule("LinSpace")
def _linspace(node: Applied, dy: Term) -> Gradients:
    along = ops.LinSpace(cast(0, node.y.dtype), 1, node.inputs[2])
    return [total(dy * (1 - along)), total(dy * along)]


@rule("Concat ConcatV2")
def _concat(node: Applied, dy: Term) -> Gradients:
    is_old = node.op == "Concat"
    axis, values = (node.x, node.inputs[1:]) if is_old else (node.inputs[-1], node.inputs[:-1])
    sizes = [value.shape[int32(axis) if axis.known is None else axis.known.item()] for value in values]
    return [None] * is_old + ops.SplitV(dy, sizes, int32(axis), num_split=len(values)).outputs(len(values))


@rule("Split")
def _split(node: Applied, *dys: Term) -> Gradients:
    return [None, ops.ConcatV2(*dys, node.x) if len(dys) > 1 else dys[0]]


@rule("SplitV")
def _split_by_sizes(node: Applied, *dys: Term) -> Gradients:
    return [ops.ConcatV2(*dys, node.inputs[2]) if len(dys) > 1 else dys[0]]


@rule("Pack")
def _pack(node: Applied, dy: Term) -> Gradients:
    return ops.Unpack(dy, num=len(node.inputs), axis=node.attrs["axis"]).outputs(len(node.inputs))


@rule("Unpack")
def _unpack(node: Applied, *dys: Term) -> Gradients:
    return [ops.Pack(*dys, axis=node.attrs["axis"])]


@rule("Pad PadV2")
def _pad(node: Applied, dy: Term) -> Gradients:
    before = ops.Unpack(int32(node.inputs[1]), num=2, axis=1)
    dx = ops.Slice(dy, before, node.x.shape)
    return [dx, None, total(dy) - total(dx)]


@rule("Transpose ConjugateTranspose")
def _transpose(node: Applied, dy: Term) -> Gradients:
    return [Call(node.op, [dy, ops.InvertPermutation(int32(node.inputs[1]) % ops.Maximum(node.x.rank, 1))])]


@rule("Roll")
def _roll(node: Applied, dy: Term) -> Gradients:
    return [ops.Roll(dy, -node.inputs[1], node.inputs[2])]


# Each is linear in its first input, and its transpose is another op with the same arguments.
_TRANSPOSES = {
    name: other
    for pair in [
        ("Reverse", "Reverse"),
        ("ReverseV2", "ReverseV2"),
        ("ReverseSequence", "ReverseSequence"),
        ("MatrixBandPart", "MatrixBandPart"),
        ("MirrorPad", "MirrorPadGrad"),
        ("DepthToSpace", "SpaceToDepth"),
        ("SpaceToBatch", "BatchToSpace"),
        ("SpaceToBatchND", "BatchToSpaceND"),
        ("Diag", "DiagPart"),
    ]
    for name, other in (pair, pair[::-1])
}


@rule(" ".join(_TRANSPOSES))
def _by_transpose(node: Applied, dy: Term) -> Gradients:
    attrs = node.settings("seq_dim batch_dim mode block_size data_format")
    return [Call(_TRANSPOSES[node.op], [dy, *node.inputs[1:]], attrs)]


def _diagonal_op(node: Applied, name: str, *inputs: Term, k: int, padded: bool = False) -> Term:
    """Return an op of the same version as `node`. Later versions take the diagonals that input `k` names."""
    version = node.op[-2:] if node.op[-1].isdigit() else ""
    more = [node.inputs[k], *([0] if padded else [])] if version else []
    return Call(name + version, [*inputs, *more], node.settings("align"))


@rule("MatrixDiag MatrixDiagV2 MatrixDiagV3")
def _matrix_diag(node: Applied, dy: Term) -> Gradients:
    dx = _diagonal_op(node, "MatrixDiagPart", dy, k=1, padded=True)
    return [dx, None, None, None, total(dy) - total(dx)]


@rule("MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3")
def _matrix_diag_part(node: Applied, dy: Term) -> Gradients:
    dx = _diagonal_op(node, "MatrixSetDiag", Zeros(node.x), dy, k=1)
    return [dx, None, total(dy) - total(dx)]


@rule("MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3")
def _matrix_set_diag(node: Applied, dy: Term) -> Gradients:
    return [
        _diagonal_op(node, "MatrixSetDiag", dy, Zeros(node.inputs[1]), k=2),
        _diagonal_op(node, "MatrixDiagPart", dy, k=2, padded=True),
    ]


def by_positions(node: Applied, dy: Term, *arguments: Term | int, attrs: str = "") -> Term:
    """Differentiate an op that only copies its first input's elements, by running it on their positions."""
    count = ops.Prod(node.x.shape, 0)
    positions = Call(node.op, [ops.Reshape(span(1, count + 1), node.x.shape), *arguments], node.settings(attrs))
    return ops.Reshape(ops.UnsortedSegmentSum(dy, positions - 1, count), node.x.shape)


@rule("ExtractImagePatches")
def _patches(node: Applied, dy: Term) -> Gradients:
    return [by_positions(node, dy, attrs="ksizes strides rates padding")]
