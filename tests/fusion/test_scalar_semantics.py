"""The machine code of a scalar function gives what Python gives, or declines, on hostile values."""

import ctypes
import functools
import itertools
import math
import operator

import numpy as np
import pytest
from llvmlite import binding

from jitflow.codegen.maths import Vectors
from jitflow.codegen.maths.loops import Elements
from jitflow.codegen.memory import I64, begin_entry
from jitflow.errors import InvalidArgumentError
from jitflow.ops.maths.snapshot import Snapshot
from jitflow.ops.maths.user_functions import call_for_each

INF, NAN = math.inf, math.nan
FLOATS = [
    0.0,
    -0.0,
    0.125,
    0.5,
    -0.5,
    1,
    -1,
    2,
    2.5,
    2.675,
    -3,
    7,
    710,
    -750,
    2**53,
    2**63,
    -1e30,
    1e308,
    INF,
    -INF,
    NAN,
]
INTS = [0, 1, -1, 2, 3, -7, 31, 62, 63, 64, 70, 2**31 - 1, -(2**31), 2**32, 2**53 + 1, 2**62, 2**63 - 1, -(2**63)]
VALUES = {
    "float64": np.array(FLOATS),
    "float32": np.array([*FLOATS[:17], *FLOATS[18:], 0.1], np.float32),
    "int64": np.array(INTS),
    "int32": np.array(INTS[:13], np.int32),
    "uint64": np.array([0, 1, 5, 2**63, 2**64 - 1], np.uint64),
    "bool": np.array([False, True]),
}
BYTES, SINGLES = np.array([200, 100, 7], np.uint8), np.array([[0.1, 0.2], [1e30, -0.0]], np.float32)


def compiled(function, types, result):
    """Return the machine code as a function of arrays of one element, which gives None if it declines."""
    builder = begin_entry(len(types) + 1)
    vectors, (*sources, target) = Vectors(builder, 1), builder.function.args
    first, *others = (Elements.at(builder, at, dtype).item() for at, dtype in zip(sources, types, strict=True))
    vectors.store(call_for_each(first, others, function, result), target)
    builder.ret(builder.zext(first.vectors.fault(), I64))
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    module = binding.parse_assembly(str(builder.module))
    module.verify()
    engine = binding.create_mcjit_compiler(module, binding.Target.from_default_triple().create_target_machine(opt=0))
    prototype = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * (len(types) + 1))

    def run(*arrays):
        out, entry = np.zeros(1, result), prototype(engine.get_function_address("entry"))
        return None if entry(*[array.ctypes.data for array in (*arrays, out)]) else out

    return run


def check(function, *types, result="float64", ulps=0, values=VALUES):
    """Compare on every combination of values. Most of those for which Python has an answer must not be declined."""
    snapshot, result = Snapshot.of(function), np.dtype(result)
    run, answered, declined = compiled(snapshot, types, result), 0, 0
    for arrays in itertools.product(*[values[dtype][:, None] for dtype in types]):
        got = run(*arrays)
        try:
            with np.errstate(over="ignore"):
                expected = call_for_each(arrays[0], list(arrays[1:]), snapshot, result)
        except InvalidArgumentError:
            assert got is None, arrays
            continue
        answered, declined = answered + 1, declined + (got is None)
        if got is not None and repr(got.item()) != repr(expected.item()):
            assert ulps, (arrays, got, expected)
            assert got == pytest.approx(expected, rel=ulps * 2.0**-52, abs=0), arrays
    assert declined <= 0.7 * answered, "the machine code is hardly ever used"


PAIRS = [
    ("float64",) * 2,
    ("int64",) * 2,
    ("int32", "float32"),
    ("float64", "int64"),
    ("bool",) * 2,
    ("uint64", "int32"),
]
SMALL = VALUES | {"int32": np.int32([0, 1, -1, 2, 3, -7, 31, 62, 63, 64, 70])}  # Python would be long over huge ones


@pytest.mark.parametrize("symbol", ["+", "-", "*", "/", "//", "%", "<", "==", ">="])
def test_operators(symbol):
    for types in PAIRS:
        check(eval(f"lambda x, y: x {symbol} y"), *types)
        check(eval(f"lambda x, y: np.float32(x) {symbol} y"), *types)
    if symbol != "/":
        check(eval(f"lambda x, y: x {symbol} y"), "int64", "int64", result="int64")
        check(eval(f"lambda x, y: np.int64(x) {symbol} y"), "int64", "int64", result="int64")


@pytest.mark.parametrize("symbol", ["&", "|", "^", "<<", ">>", "**"])
def test_operators_on_integers(symbol):
    for left, text in itertools.product(["int64", "bool"], ["x", "np.int64(x)"]):
        check(eval(f"lambda x, y: {text} {symbol} y"), left, "int32", result="int64", values=SMALL)


def test_powers():
    check(lambda x, y: x**y, "float64", "float64")
    check(lambda x, y: pow(x, y), "float32", "int64")
    check(lambda x, y: x**y, "int64", "int32", values=SMALL)
    check(lambda x, y: np.power(x, y), "float64", "float64", ulps=4)
    check(lambda x: x**2 + x**-1, "int64")


UNARY = """sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh cbrt floor ceil trunc fabs isnan isinf
isfinite asin acos atan asinh acosh atanh"""


@pytest.mark.parametrize(
    "function",
    [
        *(getattr(math, name) for name in f"{UNARY} erf erfc gamma lgamma degrees radians".split()),
        *(getattr(np, name) for name in f"{UNARY} rint sign square abs negative float32 int32 uint8".split()),
        *(abs, int, float, bool, round),
    ],
    ids=repr,
)
def test_functions_of_one_number(function):
    for dtype in ("float64", "int64"):
        if function not in (np.floor, np.ceil, np.trunc) or dtype == "float64":
            check(lambda x: function(x), dtype, ulps=64)


@pytest.mark.parametrize(
    "function",
    [math.atan2, math.hypot, math.pow, math.fmod, math.copysign, math.log, np.hypot, np.fmod, np.divide, min, max],
    ids=repr,
)
def test_functions_of_two_numbers(function):
    check(lambda x, y: function(x, y), "float64", "float64", ulps=4)
    check(lambda x, y: function(x, y), "int64", "float32", ulps=4)


def _horner(x, coefficients=(2, 0.5, -1)):
    total = 0
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


def _escape_time(x):
    z = 0
    for step in range(20, 0, -3):
        for _ in range(2):
            z = z * z + x
        if abs(z) > 2:
            return step
    return -1


def _digits(n):
    if n < 0:
        raise ValueError(f"{n} is negative")
    count = 0
    while n:
        n, rest = divmod(n, 10)
        count += rest in (1, 3, 7)
    return count


def _with_a_closure(x):
    def twice(y):
        return y + y

    return twice(x) - 1


def _scaled(x, *, by=2):
    return x * by


@pytest.mark.parametrize(
    ("function", "dtype", "result"),
    [
        (lambda v: (v > 0) + (v > 1) + 0.0, "float64", "float64"),
        (lambda v: (np.sin(v) > 0) + (np.cos(v) > 0), "float32", "int32"),
        (lambda v: v - math.floor(v), "float64", "float64"),
        (lambda v: (int(v) * 6364136223846793005) % 1000003 if v > 2**32 else v, "int64", "int64"),
        (lambda v: np.uint64(v) * np.uint64(6364136223846793005) >> 3, "uint64", "uint64"),
        (lambda v: (v if v > 0 else 0.5) % 2, "int64", "float64"),
        (lambda v: -max(v, 0), "float64", "float64"),
        (lambda v: min((v, 3, -v)), "float64", "float64"),
        (lambda v: v * 0.1 + 1e-9, "float32", "float32"),
        (lambda v: v * 10**20, "float64", "float64"),
        (lambda v: v, "float64", "int32"),
        (lambda v: v + 1, "int32", "uint8"),
        (lambda v: -v, "int64", "int64"),
        (lambda v: ~v if not v % 2 else +v, "int64", "int64"),
        (lambda v: v and 2.5, "float64", "bool"),
        (lambda v: -1 < v <= 2 or v != v, "float64", "bool"),
        (lambda v: round(v, 2), "float64", "float64"),
        (lambda v: math.gcd(v, 84), "int64", "int64"),
        (lambda v: BYTES[v] + BYTES[0], "int32", "int32"),
        (lambda v: SINGLES[v, 0] * 3 + SINGLES[1][v], "int32", "float64"),
        (lambda v: [1, 2.5, True][v] * -1, "int32", "float64"),
        (lambda v: np.maximum(v, 1) / 0, "float64", "float64"),
        (lambda v: _scaled(v, by=3) + _scaled(v), "int32", "int64"),
        (functools.partial(_scaled, by=0.5), "float64", "float64"),
        (lambda v: v if v < 5 else operator.neg(v), "int32", "int64"),
        (_horner, "float64", "float64"),
        (_escape_time, "float64", "int32"),
        (_digits, "int64", "int32"),
        (_with_a_closure, "int64", "int64"),
    ],
)
def test_whole_functions(function, dtype, result):
    check(function, dtype, result=result)
