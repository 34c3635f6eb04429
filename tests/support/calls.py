"""One op's answer from its NumPy kernel, and the check that its native kernel agrees."""

import numpy as np

from jitflow import dtypes
from jitflow.convert import to_array
from jitflow.errors import OpError
from jitflow.ops.static import Static, compatible
from tests.ops.arrays.calls import call, run
from tests.support.kernels import node_for, run_native


def text(value):
    return to_array(value, dtypes.string)


def longs(value):
    return np.array(value, np.int64)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def answer(op, *inputs, **attrs):
    """The results, which the shape rule must allow however much it knows. A single one is not put in a list."""
    made = call(op, *inputs, **attrs)
    results, definition = run(made), node_for(op, made.inputs, **made.attrs)._definition
    for know in (lambda x: Static(x.shape, x), lambda x: Static((None,) * x.ndim), lambda x: Static()):
        for static, result in zip(definition.infer(list(map(know, made.inputs)), made.attrs), results, strict=True):
            assert compatible(static.shape, result.shape)
    return results[0] if len(results) == 1 else results


def listed(op, *inputs, **attrs):
    results = answer(op, *inputs, **attrs)
    return [result.tolist() for result in results] if isinstance(results, list) else results.tolist()


def is_served(made, tolerance=0.0, *, reusable=False):
    """Whether the native kernel answers. If it does, then so must the NumPy kernel, and alike."""
    results = run_native(node_for(made.op, made.inputs, **made.attrs), made.inputs, reusable=reusable)
    if results is None:
        return False
    try:
        expected = run(made)
    except OpError as error:
        raise AssertionError(f"{made} was served, though it is wrong: {error}") from None
    for result, wanted in zip(results, expected, strict=True):
        if result.dtype.kind in "fc":
            np.testing.assert_allclose(result, wanted, tolerance, tolerance, strict=True, err_msg=str(made))
        else:
            np.testing.assert_array_equal(result, wanted, strict=True, err_msg=str(made))
    return True


def check_native(op, *inputs, tolerance=0.0, **attrs):
    assert is_served(call(op, *inputs, **attrs), tolerance), f"{op} declined"
