"""Compares a `jf.function` with its own Python."""

import copy
import dataclasses
import warnings

import numpy as np
import pytest

import jitflow as jf

interpreted = jf.function(jit="off")


def outcome(function, args, kwargs):
    """Return a call's result or exception, and its arguments afterwards."""
    args = copy.deepcopy(args)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            return function(*args, **kwargs), args
    except Exception as error:
        return error, args


def assert_as_python(function, *args, jit="off", **kwargs):
    """Assert that a function gives what its Python gives, or raises as it does, and leaves its arguments the same."""
    converted = function if isinstance(function, jf.Function) else jf.function(function, jit=jit)
    (wanted, wanted_args), (got, got_args) = (
        outcome(each, args, kwargs) for each in (converted.__wrapped__, converted)
    )
    if isinstance(got, Exception) and not isinstance(got, type(wanted)):
        raise got
    if isinstance(wanted, Exception):
        assert isinstance(got, type(wanted)), f"{got!r} in place of {wanted!r}"
        return got
    assert_same(got, wanted)
    assert_same(got_args, wanted_args)
    return got


def assert_same(got, wanted):
    """Arrays must agree in dtype and shape. A Python number may come back as a NumPy one, where paths have met."""
    if dataclasses.is_dataclass(wanted):
        assert type(got) is type(wanted)
        assert_same(vars(got), vars(wanted))
    elif isinstance(wanted, dict):
        assert type(got) is type(wanted) and list(got) == list(wanted)
        assert_same(list(got.values()), list(wanted.values()))
    elif isinstance(wanted, list | tuple):
        assert type(got) is type(wanted) and len(got) == len(wanted), (got, wanted)
        for one, other in zip(got, wanted, strict=True):
            assert_same(one, other)
    elif isinstance(wanted, np.ndarray | np.number | np.bool_ | int | float | complex):
        assert isinstance(got, np.ndarray) == isinstance(wanted, np.ndarray), (got, wanted)
        assert np.shape(got) == np.shape(wanted), (got, wanted)
        if isinstance(wanted, np.ndarray | np.generic):
            assert np.asarray(got).dtype == wanted.dtype, (got, wanted)
        if np.asarray(wanted).dtype.kind in "fc":
            precision = np.finfo(np.asarray(wanted).dtype).eps ** 0.6
            np.testing.assert_allclose(got, wanted, rtol=precision, atol=precision)
        else:
            np.testing.assert_array_equal(got, wanted)
    elif not callable(wanted) and not isinstance(wanted, np.random.Generator):
        assert got == wanted


def assert_refused(function, *args, match, line):
    """Assert that a call is refused with an error whose traceback ends at the source line that holds `line`."""
    with pytest.raises(jf.errors.UnimplementedError, match=match) as caught:
        interpreted(function)(*args)
    assert line in str(caught.traceback[-1].statement)
    assert f"line {caught.traceback[-1].lineno + 1}" in str(caught.value)
