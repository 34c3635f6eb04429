"""The places where tracing compilers give a wrong answer silently. Here each is right, or is refused."""

import contextlib
import functools
import math
import random
import time
from dataclasses import dataclass, replace

import numpy as np
import pytest

import jitflow as jf
from tests.support.functions import assert_as_python, assert_refused, assert_same, interpreted

V = np.array([3.0, 1.0, 4.0, 1.5])
M = np.arange(6.0).reshape(2, 3)

CASES = []


def case(*calls):
    def register(function):
        CASES.append(pytest.param(function, calls, id=function.__name__))
        return function

    return register


@case((V, 1), (V, 7))
def short_circuit(x, i):
    return (i < len(x) and x[i] > 0), (i >= len(x) or x[i]), 0 <= i < len(x) < 5, not i, i or 2.5


@case((0,), (1,))
def unbound_on_one_path(n):
    if n:
        y = n + 1
    return y


@case((0,), (2,))
def loop_variable_after_the_loop(n):
    for i in range(n):  # noqa: B007
        pass
    return i


@case((np.arange(3), 0), (np.arange(3), 2))
def dtype_changes_in_a_loop(x, n):
    for _ in range(n):
        x = x / 2
    return x


@case((V, 0), (V, 2))
def rank_and_shape_change_in_a_loop(x, n):
    total, grown = 0, x[:0]
    for _ in range(n):
        total = total + x
        grown = np.concatenate([grown, x[:2]])
    return total, grown


@case((2**53 + 1, 1), (2**53 + 1, 0))
def an_integer_stays_one_beside_a_float(n, is_whole):
    value = n if is_whole else 0.5
    return value % 2


@case((1,), (2,), (3,))
def results_of_different_kinds(n):
    if n == 1:
        return None
    return ("text", n) if n == 2 else {"n": np.zeros(n)}


@case((1, 0), (1.0, 0.0), (1, 2))
def division(a, b):
    return a / b


@case((1, 0), (7.5, 0.0), (-7, 2))
def remainder(a, b):
    return a % b


@case((-1.0,), (4.0,))
def domain(x):
    return math.sqrt(x)


@case((V, 4), (V, -5), (V, -4))
def index(x, i):
    return x[i]


@case((V, 1), (V, 3))
def aliases_see_writes(x, n):
    a = x.copy()
    b, view, scalar = a, a[1:], a[1]
    for i in range(n):
        b[i] += 10
        view *= 2
    return a, view, scalar


def _scale(x, by):
    x *= by


@case((M, 2))
def helper_changes_its_argument(m, by):
    for row in m:
        _scale(row, by)
    m[0], m[1] = m[1], m[0]
    return m.T.sum()


@case((np.array(1.0),))
def array_of_rank_zero(x):
    x += 1


@case((V, 0), (V, 3))
def closures_share_variables(x, n):
    count = 0

    def bump(by=1):
        nonlocal count
        count += by

    for i in range(n):
        bump(i) if x[i] > 2 else bump()
    return count, [(lambda k: k * count)(k) for k in range(2)]


@case((V, 2.0), (V, 9.0))
def loops_with_else(x, limit):
    for i in range(len(x)):
        for j in range(i):
            if x[i] - x[j] > limit:
                break
        else:
            continue
        return i, j
    return "none"


@case((V,), (-V,))
def raising_and_catching(x):
    def checked(value):
        if value < 0:
            raise ValueError("negative")
        return value

    try:
        return checked(x[0])
    except ValueError as error:
        return str(error)


@case((V,), (V[:0],))
def built_in_functions(x):
    pairs = sorted(zip(-x, range(len(x)), strict=True), reverse=True)
    return (
        any(each > 3 for each in x), all(1 / (each - 1.5) > 0 for each in x.tolist()), min(x, default=None), pairs,
        max(range(len(x)), key=lambda i: x[i], default=-1), list(map(abs, x)), next((a for a in x if a < 2), None),
        functools.reduce(lambda a, b: a * b, filter(lambda a: a > 1, x), 1.0), (len(x), 1) < (4, 2), len(x) in {0, 9},
    )  # fmt: skip


@case(([(M, V[:3]), (M.T, V[:2])], V[:2]), ([], V))
def lists_of_layers(layers, x):
    for i in range(len(layers)):
        weights, bias = layers[i]
        x = np.tanh(x @ weights + bias)
    return x


@case((V, 3), (V, 0))
def ragged_lists(x, n):
    rows = [x[: i + 1] * i for i in range(n)]
    return rows, [int(row[0]) for row in rows]


@case((M, 0), (M, 1))
def a_number_that_must_be_constant(m, axis):
    return m.sum(axis), m[:1].squeeze(), *m


@case((1,), (2,), (5,))
def match_and_tables(n):
    match n:
        case 1 | 2:
            return ["a", "b", "c"][n], [(0, 1), (1, 0), (2, 2)][n], {1: 0.5, 2: 0.25}[n]
        case _:
            return f"{n:03d} and {n / 2!r}" + "%d" % n  # noqa: UP031


@dataclass(frozen=True)
class Particle:
    position: np.ndarray
    time: float = 0.0

    @property
    def radius(self):
        return np.linalg.norm(self.position)

    def __add__(self, step):
        return replace(self, position=self.position + step, time=self.time + 1)


class Counter:
    def __init__(self, start):
        self.count = start


class Doubler(Counter):
    def __init__(self):
        super().__init__(1)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.count *= 2


@case((Particle(V), 9.0))
def objects(particle, radius):
    counter = Doubler()
    while particle.radius < radius:
        with counter, np.errstate(all="ignore"):
            particle = particle + 1
    return particle, counter.count


@case((V,))
def jitflows_own_ops(x):
    return jf.nn.softmax(x), jf.reduce_sum(jf.cast(x, jf.float32) * 2), jf.one_hot(x.argmax(), 4)


@pytest.mark.parametrize(("function", "calls"), CASES)
def test_a_function_does_what_python_does(function, calls):
    converted = interpreted(function)
    for args in calls:
        assert_as_python(converted, *args)


@pytest.mark.parametrize("jit", ["off", "fused"])
def test_a_python_integer_never_wraps_around(jit):
    @jf.function(jit=jit)
    def grow(a, b, n):
        for _ in range(n):
            a = a * b + 1
        return a

    assert grow(1, 2, 62) == 2**63 - 1
    with pytest.raises(OverflowError, match="64 bits"):
        grow(1, 2, 63)


@pytest.mark.parametrize("text", ["a + b", "a - b", "a * b", "a // b", "-a", "abs(a)", "a << b % 70", "a ** (b % 5)"])
def test_integer_arithmetic_is_exact_or_raises(text):
    function = interpreted(eval(f"lambda a, b: {text}"))
    edges = [-(2**63), -(2**32), -1, 3, 3_037_000_500, 2**63 - 1]
    for a in edges:
        for b in edges:
            exact = function.__wrapped__(a, b)
            with contextlib.nullcontext() if -(2**63) <= exact < 2**63 else pytest.raises(OverflowError):
                assert function(a, b) == exact


def test_an_assert_raises_with_its_message_from_its_line():
    @interpreted
    def positive(x):
        for value in x:
            assert value > 1 and value < 9, f"{value} is out of range"
        assert len(x) > 1
        return x[5]

    with pytest.raises(AssertionError, match=r"^1.0 is out of range$") as caught:
        positive(V)
    assert "assert value > 1" in str(caught.traceback[-1].statement)
    with pytest.raises(AssertionError):
        positive(V[:1])


def test_an_error_in_a_run_has_the_users_stack():
    def inner(x, i):
        return x[i]

    @interpreted
    def outer(x):
        return inner(x, 9) + 1

    with pytest.raises(IndexError) as caught:
        outer(V)
    assert [str(entry.statement).strip() for entry in caught.traceback[-2:]] == [
        "return inner(x, 9) + 1",
        "return x[i]",
    ]
    assert isinstance(caught.value, jf.errors.InvalidArgumentError)


def test_effects_come_before_a_later_error_and_never_after_an_earlier_one(capsys):
    @interpreted
    def noisy(x, i, j):
        first = x[i]
        print("between")
        return first + x[j]

    for args, printed in [((9, 0), ""), ((0, 9), "between\n")]:
        with pytest.raises(IndexError):
            noisy(V, *args)
        assert capsys.readouterr().out == printed


def test_random_generators_draw_anew_and_as_in_python():
    generator = np.random.default_rng()

    @interpreted
    def draws(n):
        x = np.arange(n)
        generator.shuffle(x)
        return x, np.random.normal(size=n), np.random.randint(0, n), random.random(), generator.choice(n, 2)

    results = []
    for function in (draws, draws.__wrapped__):
        np.random.seed(1), random.seed(1)
        generator = np.random.default_rng(1)
        results.append([function(5), function(5)])
    assert_same(*results)
    assert results[0][0][3] != results[0][1][3]


LOG, TOTAL = [], 0


def _reads_the_clock(x):
    return x + time.time()


def _sets_a_global(x):
    global TOTAL
    TOTAL += x


def _appends_outside(x):
    LOG.append(x)


def _sets_an_attribute(x):
    Counter.last = x


def _writes_one_of_two(x):
    a, b = np.zeros(2), np.zeros(2)
    chosen = a if x else b
    chosen[0] = 1
    return a + 1


def _appends_and_then_writes(x):
    state, path = np.zeros(2), []
    for _ in range(x):
        state += 1
        path.append(state)
    return np.array(path)


def _appends_to_one_of_two(x):
    a, b = [], []
    (a if x else b).append(1)
    return a, b


def _recurses(x):
    return 1 if x < 2 else x * _recurses(x - 1)


@pytest.mark.parametrize(
    ("function", "match", "line"),
    [
        (_reads_the_clock, r"time\.time.*@jf\.op", "time.time()"),
        (_sets_a_global, "global `TOTAL`", "TOTAL += x"),
        (_appends_outside, "comes from outside", "LOG.append"),
        (_sets_an_attribute, "setting `.last`", "Counter.last"),
        (_writes_one_of_two, "share its memory", "a + 1"),
        (_appends_and_then_writes, r"\.copy\(\)", "path"),
        (_appends_to_one_of_two, "same object", ".append(1)"),
        (_recurses, "write a loop", "_recurses(x - 1)"),
        (lambda x: np.histogram(np.arange(x)), r"np\.histogram is not supported", "np.histogram"),
    ],
)
def test_what_cannot_be_done_properly_is_refused_at_its_line(function, match, line):
    assert_refused(function, 3, match=match, line=line)
    assert not LOG and not TOTAL


def test_arguments_that_overlap_are_changed_as_in_python():
    @interpreted
    def shift(a, b):
        for i in range(len(a)):
            a[i] += b[i]

    x = np.ones(4)
    shift(x[1:], x[:-1])
    assert x.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("jit", ["off", "fused"])
def test_a_value_that_is_dropped_still_raises(jit):
    def function(x, i, n):
        x[i]
        for _ in range(2):
            _share = 1 / n
        return i

    for i, n in [(1, 1), (5, 1), (1, 0)]:
        assert_as_python(function, np.zeros(3), i, n, jit=jit)
