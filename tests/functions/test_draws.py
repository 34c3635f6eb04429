import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import jitflow as jf
from tests.support.functions import assert_as_python


def every_method(rng, a, count):
    reals, counts = np.zeros((count, 20)), np.zeros((count, 6), np.int64)
    for i in range(count):
        reals[i, :3] = rng.random(), rng.uniform(-a, 2 * a), rng.standard_normal()
        reals[i, 3:6] = rng.standard_exponential(), rng.standard_cauchy(), rng.standard_gamma(a)
        reals[i, 6:10] = rng.standard_t(a), rng.chisquare(df=a), rng.exponential(), rng.rayleigh(a)
        reals[i, 10:14] = rng.pareto(a), rng.weibull(a), rng.normal(-1, a), rng.laplace(scale=a)
        reals[i, 14:17] = rng.gumbel(i, a), rng.logistic(), rng.lognormal(0.5, a)
        reals[i, 17:] = rng.gamma(a, 2), rng.beta(a, 3), rng.normal(size=(2, i)).sum()
        counts[i, :4] = rng.integers(i + 1), rng.integers(-(2**62), 2**62), rng.poisson(a * i + 1), rng.geometric(0.1)
        counts[i, 4:] = rng.integers(1, 7, size=2)
    return reals, counts


def compiled(function, *args):
    made = jf.function(function)
    made.warm_up(*args)
    return made


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.MT19937, np.random.Philox])
def test_compiled_draws_are_numpys_own_and_leave_the_generator_where_it_would(bits):
    ours, theirs = np.random.Generator(bits(3)), np.random.Generator(bits(3))
    made = compiled(every_method, ours, 1.5, 20)
    (reals, counts), (wanted_reals, wanted_counts) = made(ours, 1.5, 20), every_method(theirs, 1.5, 20)
    np.testing.assert_array_equal(reals[:, :-1], wanted_reals[:, :-1])
    np.testing.assert_allclose(reals[:, -1], wanted_reals[:, -1])
    np.testing.assert_array_equal(counts, wanted_counts)
    assert ours.random() == theirs.random()
    in_python = re.findall(r"\((\w+)\.\d+\): it has only a NumPy kernel", made.explain(ours, 1.5, 20))
    assert set(in_python) == {"generator"}


def walk(rng, scale, count):
    position = 0.0
    for _ in range(count):
        position += rng.normal(0, scale) + rng.choice(3)  # only the first has a native form
    return position


@pytest.mark.parametrize("scale", [1.0, 0.0, -1.0, np.nan, np.inf])
def test_a_parameter_out_of_range_gives_what_numpy_gives(scale):
    assert_as_python(compiled(walk, np.random.default_rng(0), 1.0, 5), np.random.default_rng(0), scale, 5)


def test_a_generator_made_inside_draws_the_same_numbers():
    def function(seed, count):
        rng, total = np.random.default_rng(seed), 0.0
        for _ in range(count):
            total += rng.random()
        return total

    made = compiled(function, 1, 5)
    assert made(1, 10**6) == pytest.approx(np.random.default_rng(1).random(10**6).sum(), rel=1e-12)


def test_threads_that_share_a_generator_lose_and_repeat_no_number():
    def function(rng, count):
        numbers = np.zeros(count)
        for i in range(count):
            numbers[i] = rng.random()
        return numbers

    shared, start = np.random.Generator(np.random.MT19937(0)), threading.Barrier(3)
    made = compiled(function, shared, 5)

    def work(draw):
        start.wait()
        return np.concatenate([draw(shared, 300) for _ in range(10)])

    with ThreadPoolExecutor(3) as pool:
        drawn = np.concatenate(list(pool.map(work, [made, made, function])))
    wanted = np.random.Generator(np.random.MT19937(0)).random(9000)
    np.testing.assert_array_equal(np.sort(drawn), np.sort(wanted))


def test_an_op_may_draw_from_the_generator_of_the_loop_that_calls_it():
    rng = np.random.default_rng(0)
    noise = jf.op(jf.float64, shape=[])(lambda i: rng.random())

    def function(count):
        total = 0.0
        for i in range(count):
            total = 2 * total + rng.random() - noise(i)
        return total

    numbers = np.random.default_rng(0).random((3, 2))
    assert compiled(function, 3).with_options(timeout=60)(3) == pytest.approx(numbers @ [1, -1] @ [4, 2, 1])
