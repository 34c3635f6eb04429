import pytest

import jitflow as jf
from tests.support.rewrites import Rewritten, normal


def convolve(x, weights, stride=1):
    return jf.raw_ops.Conv2D(input=x, filter=normal(*weights), strides=[1, stride, stride, 1], padding="VALID")


@pytest.mark.parametrize(
    ("paddings", "crops", "stride", "kept"),
    [
        ([[2, 3], [3, 4]], [[0, 1], [0, 1]], 1, 0),
        ([[0, 1], [0, 1]], [[0, 1], [0, 1]], 1, 0),
        ([[0, 1], [0, 1]], [[1, 1], [0, 1]], 1, 1),
        ([[2, 3], [3, 4]], [[0, 1], [0, 1]], 2, 1),
    ],
)
async def test_two_dimensions(paddings, crops, stride, kept):
    def build(x):
        return jf.batch_to_space(convolve(jf.space_to_batch(x, [2, 3], paddings), (3, 2, 2, 4), stride), [2, 3], crops)

    assert (await Rewritten(build, (None, 7, 8, 2)).check(normal(2, 7, 8, 2)))["SpaceToBatchND"] == kept


async def test_one_dimension():
    def build(x):
        y = convolve(jf.expand_dims(jf.space_to_batch(x, [4], [[8, 1]]), -3), (1, 3, 2, 4))
        return jf.batch_to_space(jf.squeeze(y, [-3]), [4], [[0, 1]])

    assert (await Rewritten(build, (2, 11, 2)).check(normal(2, 11, 2)))["SpaceToBatchND"] == 0


async def test_a_size_that_the_block_does_not_divide_is_still_refused():
    def build(x):
        none = [[0, 0], [0, 0]]
        return jf.batch_to_space(convolve(jf.space_to_batch(x, [2, 2], none), (1, 1, 2, 4)), [2, 2], none)

    with pytest.raises(jf.errors.InvalidArgumentError, match="divisible"):
        await Rewritten(build, (1, None, None, 2)).run(normal(1, 3, 4, 2))
