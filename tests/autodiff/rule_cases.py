"""A case or more for each gradient rule: a function that builds ops, and its inputs."""

import zlib
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import jitflow as jf
from jitflow.build.core import apply_op, shape_attr


class Case(NamedTuple):
    function: Any
    inputs: tuple
    options: dict


CASES: dict[str, Case] = {}
_rng = np.random.default_rng(0)
F64 = jf.float64


def real(*shape, low=-1.0, high=1.0):
    return _rng.uniform(low, high, shape)


def positive(*shape):
    return real(*shape, low=0.2, high=0.9)


def single(*shape):
    return real(*shape).astype(np.float32)


def plane(*shape):
    return real(*shape) + 1j * real(*shape)


def raw(op, *inputs, **attrs):
    outputs = apply_op(op, inputs, attrs).outputs
    return outputs[0] if len(outputs) == 1 else outputs


def case(name, function, *inputs, **options):
    label = name if name not in CASES else f"{name}-{sum(key.split('-')[0] == name for key in CASES)}"
    CASES[label] = Case(function, inputs, {"order": 2, "directions": 2, "seed": zlib.crc32(label.encode()), **options})


def plain(names, *inputs, options=None, first_only=False, **attrs):
    """Float arrays are fed, and all other inputs are constants."""
    is_fed = [isinstance(x, np.ndarray) and x.dtype.kind in "fc" for x in inputs]
    for op in names.split():

        def build(*fed, op=op):
            rest = iter(fed)
            result = raw(op, *[next(rest) if flag else x for x, flag in zip(inputs, is_fed, strict=True)], **attrs)
            return result[0] if first_only else result

        case(op, build, *[x for x, flag in zip(inputs, is_fed, strict=True) if flag], **(options or {}))


ONCE = {"order": 1}

# Elementwise
plain(
    """Square Exp Expm1 Log Log1p Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Atanh Erf Erfc Erfinv Ndtri Lgamma
    Digamma Sigmoid Tanh Sqrt Rsqrt Reciprocal Inv Neg""",
    positive(3),
)
plain("Abs Sign Softplus Softsign Relu Relu6 Elu Selu LeakyRelu", np.array([-1.3, 0.4, 7.0]))
plain("Acosh", positive(3) + 1)
plain("Square Exp Log Sin Tanh Sigmoid Sqrt Reciprocal Conj", plane(2))
plain("Real Imag Angle ComplexAbs", plane(2), Tout=F64)
plain("Complex", real(2), real(2), Tout=jf.complex128)
plain("CheckNumerics CheckNumericsV2", real(2), message="bad")
plain("AddN", real(2), real(2), real(2))
plain("AccumulateNV2", real(2), real(2), shape=shape_attr([2]))
plain(
    """Add AddV2 Sub Mul MulNoNan Div RealDiv DivNoNan Xdivy Xlogy Xlog1py FloorMod Mod TruncateMod Pow Maximum Minimum
    SquaredDifference Atan2""",
    positive(2, 1),
    positive(3),
)
plain("Mul RealDiv Pow", plane(2), plane())
case("Mul", lambda x: x * x, real(2))
case("NextAfter", lambda x: raw("NextAfter", x, np.ones(2)), real(2))
plain("ClipByValue", np.array([-2.0, 0.1, 3.0]), np.array(-1.0), np.array(1.0))
plain("SelectV2", [[True], [False]], real(3), real())
plain("_Checked", real(3), False, message="never")
plain("Select", [True, False], real(2, 2), real(2, 2))
case("Zeta", lambda q: raw("Zeta", np.float64(2), q), positive(2))
case("Polygamma", lambda x: raw("Polygamma", np.float64(1), x), positive(2))
plain("SigmoidGrad TanhGrad SqrtGrad RsqrtGrad ReciprocalGrad InvGrad", positive(2), real(2))
plain("ReluGrad Relu6Grad LeakyReluGrad EluGrad SeluGrad SoftplusGrad SoftsignGrad", real(2), np.array([-0.5, 0.7]))
plain("BiasAdd BiasAddV1", real(2, 2, 3), real(3))
plain("BiasAdd", real(1, 3, 2, 2), real(3), data_format="NCHW")
plain("BiasAddGrad", real(2, 3))
plain("Cast", single(2), DstT=F64)
plain("Cast", real(2), DstT=jf.complex128)
_STEPS = {"order": 1, "step": 0.05, "tolerance": 0.02}  # many quantisation levels lie within one difference
_QUANTISED = np.float32([-2.0, 0.3, 2.0])
plain("FakeQuantWithMinMaxArgs", _QUANTISED, min=-1.0, max=1.0, num_bits=16, options=_STEPS)
_LIMITS = np.array(-1, np.float32), np.array(1, np.float32)
plain("FakeQuantWithMinMaxVars", _QUANTISED, *_LIMITS, num_bits=16, options=_STEPS)
plain("FakeQuantWithMinMaxVarsPerChannel", _QUANTISED, *(np.full(3, x) for x in _LIMITS), num_bits=16, options=_STEPS)

# Reductions
plain("Sum Mean Max Min Prod EuclideanNorm", real(2, 3, 2), [0, -1])
plain("Sum Mean Max", real(2, 3), 1)
plain("Mean Prod", real(2, 3), [1], keep_dims=True)
case("Mean", jf.reduce_mean, real(2, 3), np.array([0], np.int32))
plain("Prod", np.array([[0.0, 2.0, 3.0], [0.0, 0.0, 1.5]]), 1)
plain("L2Loss Softmax LogSoftmax", real(2, 3))
for _exclusive, _reverse in [(False, False), (True, True)]:
    plain("Cumsum Cumprod", real(2, 3), 1, exclusive=_exclusive, reverse=_reverse)
    plain("Cumprod", np.array([2.0, 0.0, 3.0, 0.0, 1.5]), 0, exclusive=_exclusive, reverse=_reverse, options=ONCE)
plain("CumulativeLogsumexp", real(4), 0)
plain("SegmentSum SegmentMean SegmentMax SegmentMin SegmentProd", real(3, 2), [0, 0, 1])
plain("SegmentSumV2 SegmentMaxV2 SegmentMinV2 SegmentProdV2", real(3, 2), [0, 0, 1], 2)
plain("UnsortedSegmentSum UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd", real(4, 2), [1, -1, 0, 1], 2)
for _kind in ("SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN"):
    plain(_kind, real(3, 2), [2, 0, 2], [0, 0, 1])
    plain(f"{_kind}WithNumSegments", real(3, 2), [2, 0, 2], [0, 0, 1], 3)
    plain(f"{_kind}Grad", real(2, 2), [2, 0, 2], [0, 0, 1], 3)
case(
    "SoftmaxCrossEntropyWithLogits",
    lambda x, y: raw("SoftmaxCrossEntropyWithLogits", x, jf.nn.softmax(y)),
    *real(2, 2, 3),
)
plain("SparseSoftmaxCrossEntropyWithLogits", real(2, 3), [2, 0])
plain("CTCLoss", real(3, 1, 3), np.int64([[0, 0], [0, 1]]), [0, 1], [3], first_only=True, options=ONCE)

# Arrays
plain("Reshape", real(2, 3), [3, -1])
plain("ExpandDims", real(2), 0)
case("Squeeze", lambda x: jf.squeeze(x, 0), real(1, 2))
plain("Fill", [2, 2], real())
plain("BroadcastTo", real(2, 1), [2, 2, 3])
plain("Tile", real(2, 2), [2, 3])
plain("OneHot", [0, 2], 3, real(), real())
plain("Range", np.array(0.1), np.array(1.0), np.array(0.4))
plain("LinSpace", real(), real(), 4)
plain("ConcatV2", real(2, 1), real(2, 2), -1)
plain("Concat", 0, real(1, 2), real(2, 2))
plain("Split", 1, real(2, 4), num_split=2)
plain("SplitV", real(4), [1, -1], 0, num_split=2, first_only=True)
plain("Pack", real(2), real(2), axis=1)
plain("Unpack", real(2, 3), num=3, axis=-1, first_only=True)
plain("Pad", real(2, 2), [[1, 0], [0, 2]])
plain("PadV2", real(2), [[1, 2]], real())
plain("Transpose ConjugateTranspose", plane(1, 2, 3), [2, 0, 1])
plain("Roll", real(2, 3), [1], [1])
plain("Reverse", real(2, 2), [True, False])
plain("ReverseV2", real(2, 2), [1])
plain("ReverseSequence", real(2, 3), np.int64([2, 3]), seq_dim=1)
plain("MatrixBandPart", real(3, 3), 1, 0)
plain("MirrorPad", real(3), [[2, 1]], mode="REFLECT")
plain("DepthToSpace", real(1, 1, 2, 4), block_size=2)
plain("SpaceToBatch", real(1, 1, 2, 1), [[1, 0], [0, 0]], block_size=2)
plain("SpaceToBatchND", real(1, 3, 1), [2], [[1, 0]])
plain("Diag MatrixDiag", real(2))
plain("MatrixDiagPart", real(2, 3))
plain("MatrixDiagV2 MatrixDiagV3", real(2), 1, -1, -1, real())
plain("MatrixDiagPartV2 MatrixDiagPartV3", real(3, 3), [0, 1], real())
plain("MatrixSetDiag", real(2, 2), real(2))
plain("MatrixSetDiagV2 MatrixSetDiagV3", real(3, 3), real(2), -1)
plain(
    "ExtractImagePatches", real(1, 3, 3, 1), ksizes=(1, 2, 2, 1), strides=(1, 2, 1, 1), rates=(1,) * 4, padding="SAME"
)

# Indexing
plain("Slice", real(3, 3), [1, 0], [-1, 2])
case("StridedSlice", lambda x: x[1, None, ::-2], real(2, 3))
case("StridedSlice", lambda x: jf.foldl(lambda s, i: s * x[i], jf.constant([0, -1, 0]), x[1]), real(3, 2))
plain("TensorStridedSliceUpdate", real(4), [1], [3], [1], real(2))
plain("Gather", real(3, 2), [[2, 0], [2, 2]])
plain("GatherV2", real(2, 3), [2, 2], 1)
plain("GatherV2", real(3), 1, 0)
plain("GatherV2", real(2, 3), [[2, 2], [0, 1]], 1, batch_dims=1)
plain("GatherNd", real(2, 3), [[1, 2], [1, 2], [0, 0]])
plain("ScatterNd", [[1], [1]], real(2, 2), [3, 2])
plain("TensorScatterAdd TensorScatterSub TensorScatterMax TensorScatterMin", real(3), [[1], [1], [2]], real(3))
plain("ScatterNd", [2, 0], real(2), [3])
plain("TensorScatterUpdate", real(3), [[2], [0]], real(2))
plain("DynamicPartition", real(3, 2), [1, 0, 1], num_partitions=2)
plain("DynamicStitch ParallelDynamicStitch", [2], [1, 0], real(1, 2), real(2, 2))
plain("TopKV2", real(2, 3), 2)
plain("TopK", real(3), k=2)
plain("NthElement", real(2, 3), 1)
plain("Bincount", [0, 2, 2, 5], 3, real(4))

# Products
for _a, _b in np.ndindex(2, 2):
    plain("MatMul", plane(2, 2), plane(2, 2), transpose_a=bool(_a), transpose_b=bool(_b), options=ONCE)
    plain("BatchMatMulV2", plane(2, 2, 2), plane(2, 2), adj_x=bool(_a), adj_y=bool(_b), options=ONCE)
plain("MatMul", real(2, 3), real(3, 1))


def _recur(x, w, n):
    def step(i, h):
        return i + 1, jf.tanh(jf.matmul(h @ w, w, transpose_b=True) / 4)

    def round_(h, count):
        return jf.while_loop(lambda i, _: i < count, step, (0, h))[1]

    return jf.foldl(round_, n, x)


case("MatMul", _recur, real(1, 5), real(5, 5), np.int32([2, 0, 1]))
plain("BatchMatMul", real(2, 1, 3), real(2, 3, 2))
plain("BatchMatMulV3", real(1, 1, 3), real(2, 3, 2), Tout=F64)
for _equation, *_shapes in [
    ("ij,jk->ik", (2, 3), (3, 2)),
    ("...ij,jk->...k", (2, 2, 3), (3, 2)),
    ("...i,...i->...", (2, 1, 2), (3, 2)),
    ("ii->", (2, 2)),
    ("iij->ji", (2, 2, 3)),
]:
    plain("Einsum", *(real(*shape) for shape in _shapes), equation=_equation)
_SQUARE = real(2, 2, 2) + 3 * np.eye(2)
plain("MatrixDeterminant LogMatrixDeterminant", _SQUARE)
for _adjoint in (False, True):
    plain("MatrixInverse", _SQUARE, adjoint=_adjoint)
    plain("MatrixSolve MatrixTriangularSolve", _SQUARE, real(2, 2, 1), adjoint=_adjoint)
case("Cholesky", lambda x: raw("Cholesky", x @ jf.transpose(x)), _SQUARE[0])

# Neural networks
_SLIDE = {"strides": (1, 2, 1, 1), "padding": "SAME"}
_SLIDE_3D = {"strides": (1, 1, 2, 1, 1), "padding": "SAME"}
plain("Conv2D DepthwiseConv2dNative", real(1, 3, 2, 2), real(2, 2, 2, 1), **_SLIDE)
plain("Conv3D", real(1, 2, 3, 2, 1), real(2, 2, 1, 1, 2), **_SLIDE_3D)
plain("MaxPool AvgPool", real(1, 3, 3, 1), ksize=(1, 2, 2, 1), options={"order": 3}, **_SLIDE)
plain("MaxPool3D AvgPool3D", real(1, 2, 3, 2, 1), ksize=(1, 2, 2, 1, 1), options={"order": 3}, **_SLIDE_3D)
plain("MaxPoolV2", real(1, 3, 3, 1), [1, 2, 2, 1], [1, 1, 1, 1], padding="VALID")
for _training in (False, True):
    plain(
        "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3",
        *(single(2, 2, 1, 2), single(2), single(2), single(2), single(2) + 2),
        is_training=_training,
        first_only=True,
    )


def _norm_gradient(version, is_training, dy, x, scale, mean, variance):
    if is_training:
        _, _, _, mean, variance = raw("FusedBatchNorm", jf.stop_gradient(x), *[np.ones(2, "f")] * 4)
    reserves = [mean, variance, mean][: 3 if version == "V3" else 2]
    return raw(f"FusedBatchNormGrad{version}", dy, x, scale, *reserves, is_training=is_training)[:3]


for _version, _training in [("", True), ("V2", False), ("V3", True)]:
    _inputs = single(2, 2, 1, 2), single(2, 2, 1, 2), single(2), single(2), single(2) + 2
    case(
        f"FusedBatchNormGrad{_version}",
        partial(_norm_gradient, _version, _training),
        *_inputs,
        order=1,
        directions=None,
    )
_CELL = single(2, 1), single(2, 2), single(2, 2), single(3, 8), *single(3, 2), single(8)
plain("LSTMBlockCell", *_CELL, use_peephole=True, cell_clip=0.5, options=ONCE)
plain("LSTMBlockCell", *_CELL, cell_clip=-1.0, options=ONCE)
plain("GRUBlockCell", single(2, 1), single(2, 2), single(3, 4), single(3, 2), single(4), single(2), options=ONCE)
plain("ResizeArea", single(1, 3, 2, 2), [2, 3])
plain("ScaleAndTranslate", single(1, 3, 2, 1), [2, 3], [0.7, 1.5], [0.2, -0.1])
plain("LRN", single(1, 1, 2, 4), depth_radius=1, alpha=0.7, beta=0.6)
plain("ResizeBilinear ResizeBicubic ResizeNearestNeighbor", single(1, 2, 3, 1), [3, 2], half_pixel_centers=True)
plain("AdjustContrastv2", single(2, 2, 2), single())

# Signals
for _suffix, _lengths in [("", [4]), ("", [5]), ("2D", [2, 3]), ("3D", [2, 1, 2])]:
    _shape = (*_lengths[:-1], 5)
    plain(f"FFT{_suffix} IFFT{_suffix}", plane(*_lengths))
    plain(f"RFFT{_suffix}", real(*_shape), _lengths, Tcomplex=jf.complex128)
    plain(f"IRFFT{_suffix}", plane(*_shape), _lengths, Treal=F64)

# Sparse tensors
_PLACES, _DENSE = np.int64([[0, 1], [2, 0], [2, 1]]), np.int64([3, 2])
plain("SparseToDense", _PLACES, _DENSE, real(3), real())
plain("SparseTensorDenseAdd", _PLACES, real(3), _DENSE, real(3, 2))
plain("SparseTensorDenseMatMul", _PLACES, real(3), _DENSE, real(2, 2))
plain("SparseTensorDenseMatMul", _PLACES, real(3), _DENSE, real(2, 3), adjoint_a=True, adjoint_b=True)
plain("SparseReduceSum", _PLACES, real(3), _DENSE, [-1])
plain("SparseReorder", _PLACES[[2, 0, 1]], real(3), _DENSE)
plain("SparseFillEmptyRows", _PLACES, real(3), _DENSE, real(), options=ONCE)


# Lists
def _use_array(version, x):
    def new():
        made = raw(f"TensorArray{version}", 3, dtype=F64, clear_after_read=False)
        return made if version == "V3" else (made, jf.constant(0.0))

    def use(name, *inputs, **attrs):
        return raw(f"TensorArray{name}{version}", *inputs, **attrs)

    (first, flow), (second, other_flow) = new(), new()
    flow = use("Write", first, 1, jf.sin(x[0]), use("Scatter", first, [2, 0], x, flow))
    other_flow = use("Split", second, x * x, np.int64([1, 0, 1]), other_flow)
    results = [use("Read", first, 1, flow, dtype=F64) * use("Gather", first, [1, 0], flow, dtype=F64)]
    if not version:
        third, last_flow = new()
        results.append(use("Pack", third, use("Unpack", third, jf.concat([x, x[:1]], 0), last_flow), dtype=F64) ** 2)
    return [*results, use("Concat", second, other_flow, dtype=F64)[0] ** 2]


for _version in ("", "V2", "V3"):
    case(f"TensorArray{_version}", lambda x, version=_version: _use_array(version, x), real(2, 2))


def _list(name, *inputs, **attrs):
    return raw(f"TensorList{name}", *inputs, element_dtype=F64, **attrs)


def _edit_list(x, item):
    tensors = _list("SetItem", _list("PushBack", _list("FromTensor", x, -1), item), 0, item * item)
    tensors = _list("SetItem", tensors, 3, item, resize_if_index_out_of_bounds=True)
    shorter, last = _list("PopBack", tensors, -1)
    picked = _list("GetItem", shorter, 1, -1) * _list("Gather", shorter, [2, 0, 2], -1)
    return last * picked, jf.sin(_list("Stack", raw("TensorListResize", shorter, 2), -1))


def _scatter_lists(x):
    scattered = _list("ScatterIntoExistingList", _list("ScatterV2", x, [2, 0], [2], 3), x * x, [1, 0])
    pieces = _list("Split", x, [-1, 2], np.int64([2, 0]))
    joined = _list("ConcatV2", pieces, [-1, 2], np.int64([]))[0] * _list("Concat", pieces)[0]
    return _list("Stack", scattered, [2]) ** 2, _list("Stack", _list("Scatter", x, [1, 0], [2]), [2]) * joined


def _unwrap(x):
    optional, shapes = raw("OptionalFromValue", x, x * x), (shape_attr(None),) * 2
    return jf.multiply(*raw("OptionalGetValue", optional, output_types=(F64, F64), output_shapes=shapes))


case("TensorList", _edit_list, real(2, 2), real(2))
case("TensorList", _scatter_lists, real(2, 2))
case("Optional", _unwrap, real(2))

# Factors of matrices, and rarer ops
plain("Cross", real(2, 3), real(2, 3))
plain("MaxPoolWithArgmax", real(1, 3, 3, 1), ksize=(1, 2, 2, 1), **_SLIDE)
plain("SelfAdjointEigV2", real(2, 3, 3))
case("eigvalsh", jf.linalg.eigvalsh, real(3, 3))
case("singular values", lambda x: jf.linalg.svd(x, compute_uv=False), real(2, 3))
for _shape in [(2, 3, 2), (2, 2)]:
    plain("Svd Qr", real(*_shape))
plain("Svd", real(2, 3))
