"""Loops on scalars and single elements, which have a fast version beside the general one."""

import numpy as np
import pytest

import jitflow as jf
from tests.support.functions import assert_as_python


def swaps(x, places):
    for i in range(len(places)):
        j = places[i]
        x[i], x[j] = x[j] + 1, x[i]
    return x


def reads_after_writing(x, places):
    total = 0
    for i in range(len(places)):
        x[i] += 10
        total += x[places[i]]
    return total


def keeps_the_old_array(x, places):
    old = x.copy()
    for i in range(len(places)):
        if places[i] > 1:
            x[i] = old[i - 1] + x[places[i]]
    return old


@pytest.mark.parametrize("function", [swaps, reads_after_writing, keeps_the_old_array])
def test_elements_are_read_and_written_as_in_python(function):
    made = jf.function(function)
    made.warm_up(np.arange(6), np.arange(6))
    for places in ([3, 3, 0, 5, 2, 1], [1, -1, -6, 2, -3, 4]):
        assert_as_python(made, np.arange(6) ** 2, np.array(places))
    for places in ([0, 1, 2, 6, 0, 0], [0, 1, 2, 3, 4, 2**40]):
        with pytest.raises(IndexError):
            made(np.arange(6), np.array(places))


def test_an_iteration_that_is_left_after_a_write_does_not_write_twice():
    def function(x, divisors):
        for i in range(len(x)):
            x[i] += 1
            if divisors[i] != 0:
                x[i] = x[i] // divisors[i]
            share = 100 // int(x[i]) if x[i] else 0
            x[i] += share
        return x

    made = jf.function(function)
    made.warm_up(np.arange(6), np.arange(6))
    assert_as_python(made, np.array([3, -1, 0, 7, -1, 9]), np.array([0, 2, 5, 0, 0, 20]))


def test_only_the_branch_that_is_taken_can_overflow():
    def function(n, steps):
        for _ in range(steps):
            n = n // 2 if n % 2 == 0 else 3 * n + 1
        return n

    made = jf.function(function)
    made.warm_up(1, 1)
    assert_as_python(made, 2**62, 70)
    assert_as_python(made, -(2**62), 70)
    for n in (2**62 + 1, -(2**62) - 1):
        with pytest.raises(OverflowError):
            made(n, 1)


def test_an_endless_loop_still_meets_its_deadline():
    def function(n):
        while n != 0:
            n ^= 1
        return n

    made = jf.function(function)
    made.warm_up(1)
    with pytest.raises(jf.errors.DeadlineExceededError):
        made.with_options(timeout=0.05)(2)


def test_an_element_of_a_vector_is_read_without_a_kernel():
    def function(x):
        total = 0.0
        for i in range(len(x)):
            total += x[i]
        return total

    made = jf.function(function)
    made.warm_up(np.ones(100))
    assert "calls the kernels" not in made.explain(np.ones(100))
