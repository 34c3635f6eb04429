"""Emitted maths against the NumPy kernels, which run the same expressions."""

import ctypes
import itertools
import math
from statistics import NormalDist

import llvmlite.binding as llvm
import ml_dtypes
import numpy as np
import pytest
from llvmlite import ir

from jitflow import dtypes
from jitflow.codegen.maths import Vectors
from jitflow.errors import InvalidArgumentError
from jitflow.native.target import host
from jitflow.ops.maths.elementwise import STORED_TYPES, ElementwiseDef, is_native
from jitflow.ops.numerics import widened
from jitflow.ops.registry import all_ops

FLOATS = [0.0, -0.0, 1, -1, 0.5, -0.5, 2.5, -2.5, 3, -3, 7.25, 1e-3, 20, -20, 200.7, 3e9, -3e9, 1e19, 1e30]
FLOAT_TYPES = dtypes.float16, dtypes.bfloat16, dtypes.float32, dtypes.float64
WORD = ir.IntType(64)


def edge_values(dtype):
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return np.array([*FLOATS, np.inf, -np.inf, np.nan], dtype)
    if dtype.kind == "b":
        return np.array([True, False])
    low, high = np.iinfo(dtype.dtype).min, np.iinfo(dtype.dtype).max
    return np.array([n for n in (0, 1, 2, 3, 7, 8, 33, 100, -1, -2, -7, low, high) if low <= n <= high], dtype)


def attrs_for(op, operands, **attrs):
    definition = all_ops()[op]
    types = [dtypes.as_dtype(x.dtype) for x in operands]
    return definition.complete_attrs(definition.signature.implied_attrs(types, attrs))


def on_numpy(op, operands, **attrs):
    attrs = attrs_for(op, operands, **attrs)
    with np.errstate(all="ignore"):
        return np.asarray(all_ops()[op].bind(attrs)(operands)).astype(all_ops()[op].ports(attrs).output_types[0])


def emitted(op, operands, lanes, **attrs):
    """The result and whether it faulted. An operand with no axes is emitted as a constant."""
    attrs = attrs_for(op, operands, **attrs)
    size = max(x.size for x in operands)
    padded = [np.resize(x, size + lanes) if x.ndim else x for x in operands]
    result = np.empty(size + lanes, all_ops()[op].ports(attrs).output_types[0])
    module = ir.Module()
    builder = ir.IRBuilder(ir.Function(module, ir.FunctionType(WORD, []), "run").append_basic_block())
    entry, loop, done = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(loop)
    builder.position_at_end(loop)
    index, faults = builder.phi(WORD), builder.phi(WORD)

    def address(x):
        return builder.add(WORD(x.ctypes.data), builder.mul(index, WORD(x.itemsize)))

    vectors = Vectors(builder, lanes)
    values = [vectors.load(address(x), x.dtype) if x.ndim else vectors.constant(x, x.dtype) for x in padded]
    vectors.store(vectors.apply(op, attrs, values), address(result), result.dtype)
    fault = vectors.fault()
    updates = builder.add(index, WORD(lanes)), builder.or_(faults, builder.zext(fault, WORD)) if fault else faults
    for phi, update in zip((index, faults), updates, strict=True):
        phi.add_incoming(WORD(0), entry)
        phi.add_incoming(update, builder.block)
    builder.cbranch(builder.icmp_signed("<", updates[0], WORD(size)), loop, done)
    ir.IRBuilder(done).ret(updates[1])

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(host().cpu, host().features, opt=1)
    with llvm.create_mcjit_compiler(llvm.parse_assembly(str(module)), machine) as engine:
        engine.finalize_object()
        faulted = ctypes.CFUNCTYPE(ctypes.c_int64)(engine.get_function_address("run"))()
    return result[:size], bool(faulted)


def native_uses(op):
    """Operands that pair up all edge values, for a few of the dtypes that the op takes."""
    definition = all_ops()[op]
    for dtype in (*FLOAT_TYPES, dtypes.int32, dtypes.int64, dtypes.uint8, dtypes.bool_):
        types = [arg.dtype or dtype for arg in definition.signature.inputs]
        operands = [grid.ravel() for grid in np.meshgrid(*map(edge_values, types))]
        try:
            if dtype in types and is_native(definition, attrs_for(op, operands)):
                yield operands
        except InvalidArgumentError:
            continue


def without_faults(op, operands):
    if operands[-1].dtype.kind not in "iu":
        return operands
    divides = any(word in op for word in ("Div", "Mod", "Reciprocal")) or op == "Inv"
    valid = operands[-1] >= 0 if op == "Pow" else (operands[-1] != 0) | (not divides)
    return [x[valid] for x in operands]


def assert_same(actual, expected):
    if not dtypes.as_dtype(expected.dtype).is_floating:
        np.testing.assert_array_equal(actual, expected)
        return
    info, ulps = ml_dtypes.finfo(expected.dtype), 1 if expected.itemsize == 2 else 6
    actual, expected = actual.astype(float), expected.astype(float)
    np.testing.assert_allclose(actual, expected, rtol=ulps * float(info.eps), atol=float(info.tiny))
    np.testing.assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


SPECIAL_OPERANDS = {"Cast", "BiasAdd", "BiasAddV1", "AccumulateNV2"}
OPS = sorted(name for name, definition in all_ops().items() if isinstance(definition, ElementwiseDef))


@pytest.mark.parametrize("op", [op for op in OPS if op not in SPECIAL_OPERANDS and not op.startswith("_")])
def test_edge_values_agree_with_numpy_at_every_lane_count(op):
    for operands in native_uses(op):
        operands = without_faults(op, operands)
        (scalar, faulted), (vector, _) = emitted(op, operands, 1), emitted(op, operands, 5)
        assert not faulted
        np.testing.assert_array_equal(widened(scalar), widened(vector))
        if op in ("Maximum", "Minimum"):  # which of two zeros NumPy picks depends on the CPU
            vector = vector + vector.dtype.type(0)
            operands = [x + x.dtype.type(0) for x in operands]
        if op == "Lgamma" and vector.dtype == np.float64:  # near its zeros, Python's is less exact than the C library's
            np.testing.assert_allclose(vector, on_numpy(op, operands), rtol=1e-13)
        else:
            assert_same(vector, on_numpy(op, operands))


def test_quantiles_are_exact_from_the_middle_to_the_far_tails():
    p = np.concatenate([np.linspace(0.001, 0.999, 400), 10.0 ** -np.arange(3, 300), 0.5 + 10.0 ** -np.arange(1, 16)])
    np.testing.assert_allclose(emitted("Ndtri", [p], 4)[0], list(map(NormalDist().inv_cdf, p)), rtol=1e-14)
    y = np.concatenate([np.linspace(-0.999, 0.999, 400), 10.0 ** -np.arange(1, 300)])
    np.testing.assert_allclose(list(map(math.erf, emitted("Erfinv", [y], 4)[0])), y, rtol=1e-15)


@pytest.mark.parametrize("source", sorted(STORED_TYPES, key=str), ids=str)
def test_casts_agree_with_numpy(source):
    x = edge_values(source)
    for target in STORED_TYPES:
        assert_same(emitted("Cast", [x], 4, DstT=target)[0], on_numpy("Cast", [x], DstT=target))


@pytest.mark.parametrize("op", ["FloorDiv", "FloorMod", "TruncateDiv", "Mod"])
def test_constant_divisors(op):
    x = edge_values(dtypes.int32)
    for divisor in np.int32([1, -1, 2, 8, -4, 7, -(2**31)]):
        assert_same(emitted(op, [x, divisor], 4)[0], on_numpy(op, [x, divisor]))


@pytest.mark.parametrize("exponent", [1, 2, 3, 4, 0.5, -0.5])
def test_constant_exponents(exponent):
    operands = [edge_values(dtypes.float32), np.array(exponent, np.float32)]
    assert_same(emitted("Pow", operands, 4)[0], on_numpy("Pow", operands))


@pytest.mark.parametrize(("op", "bad"), [("FloorDiv", 0), ("Mod", 0), ("Div", 0), ("FloorMod", 0), ("Pow", -1)])
def test_faults_are_flagged(op, bad):
    for dtype, lanes in itertools.product((np.int32, np.int64), (1, 8)):
        assert emitted(op, [np.array([5, 6, 7], dtype), np.array([1, bad, 2], dtype)], lanes)[1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("op", "exact", "ulps"),
    [
        ("Exp", math.exp, 3),
        ("Expm1", math.expm1, 3),
        ("Log", math.log, 2),
        ("Log1p", math.log1p, 2),
        ("Tanh", math.tanh, 4),
        ("Sigmoid", lambda x: 1 / (1 + math.exp(-x)), 4),
        ("Sin", math.sin, 2),
        ("Cos", math.cos, 2),
        ("Tan", math.tan, 4),
        ("Erf", math.erf, 6),
        ("Erfc", math.erfc, 7),
    ],
)
def test_accuracy(op, exact, ulps, dtype):
    rng = np.random.default_rng(0)
    largest = {"Exp": 87, "Expm1": 88.7, "Sigmoid": 87, "Erfc": 9}.get(op, 1e8)
    x = np.concatenate([np.exp(rng.uniform(-30, math.log(largest), 10_000)), rng.uniform(0, 5, 10_000)])
    x = (x if op.startswith("Log") else x * rng.choice([-1, 1], x.size)).astype(dtype)
    expected = np.array([exact(item) for item in x.tolist()])
    error = np.abs(emitted(op, [x], 8)[0] - expected) / np.spacing(np.abs(expected).astype(dtype))
    assert error.max() <= ulps


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exp_overflows_only_where_its_value_does(dtype):
    limit = dtype(math.log(np.finfo(dtype).max))
    x = limit + np.spacing(limit) * np.arange(-3, 4, dtype=dtype)
    np.testing.assert_allclose(emitted("Exp", [x], 4)[0], on_numpy("Exp", [x]), rtol=4 * np.finfo(dtype).eps)
