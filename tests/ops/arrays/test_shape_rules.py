"""A shape rule may say only what is true, however little it is told."""

import numpy as np
import pytest

from jitflow.errors import InvalidArgumentError
from jitflow.ops.registry import find_op
from jitflow.ops.static import Static, compatible
from tests.ops.arrays.calls import MAKERS, Draw, call, random_calls, run


def partly_hidden(x, draw):
    level = draw.int(0, 5)
    if level == 0:
        return Static()
    if level == 1:
        return Static(tuple(draw.choice(size, None) for size in x.shape))
    if level == 2 and x.dtype.kind == "i" and x.ndim <= 1:
        return Static(x.shape, known_items=tuple(draw.choice(item, item, None) for item in x.ravel().tolist()))
    return Static(x.shape, x if level > 3 else None)


@pytest.mark.parametrize("op", MAKERS)
def test_facts_hold_for_the_results(op):
    draw, valid = Draw(0), 0
    for one in random_calls(op, 40):
        try:
            results = run(one)
        except InvalidArgumentError:
            continue
        valid += 1
        for _ in range(6):
            facts = find_op(op).infer([partly_hidden(x, draw) for x in one.inputs], one.attrs)
            for fact, result in zip(facts, results, strict=True):
                assert compatible(fact.shape, result.shape), one
                if fact.value is not None:
                    np.testing.assert_array_equal(fact.value, result, strict=True)
                if fact.known_items is not None:
                    assert all(item in (None, real) for item, real in zip(fact.known_items, result.flat, strict=True))
    assert valid >= 5


def infer(op, *inputs, **attrs):
    """A `Static` among the inputs stands for an int32 tensor."""
    made = call(op, *(0 if isinstance(x, Static) else x for x in inputs), **attrs)
    facts = [x if isinstance(x, Static) else Static(y.shape, y) for x, y in zip(inputs, made.inputs, strict=True)]
    return find_op(op).infer(facts, made.attrs)[0]


def test_a_size_stays_known_from_one_shape_to_the_next():
    x = Static((8, None, 5))
    shape = infer("Shape", x)
    first = infer("StridedSlice", shape, [0], [1], [1], shrink_axis_mask=1)
    assert first.value == 8
    assert infer("Reshape", x, infer("Pack", first, -1)).shape == (8, None)
    longer = infer("ConcatV2", infer("GatherV2", shape, [2, 1], 0), [3], 0)
    assert infer("Fill", longer, 0).shape == (5, None, 3)


def test_reshape_finds_the_one_size_that_is_not_given():
    assert infer("Reshape", Static((4, 6)), Static((2,), known_items=(None, 3))).shape == (8, 3)


def test_axes_made_from_a_rank_are_known():
    assert infer("Range", 1, infer("Rank", Static((None, None, 2))), 1).value.tolist() == [1, 2]


def test_a_slice_with_unknown_bounds_keeps_the_other_sizes():
    bound = Static((2,), known_items=(0, None))
    assert infer("StridedSlice", Static((3, 9, 4)), bound, bound, [1, 1], end_mask=1).shape == (3, None, 4)
