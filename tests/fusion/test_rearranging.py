import pytest

import jitflow as jf
from jitflow.passes.rules.decompositions import decompose
from tests.support.rewrites import Rewritten, normal


@pytest.mark.parametrize(
    ("build", "shape", "transposes_left"),
    [
        (lambda x: jf.transpose(x, [1, 0]) @ x, (3, 5), 0),
        (lambda x: jf.matmul(x + 1.0, jf.transpose(x, [1, 0]), transpose_a=True, transpose_b=True), (4, 4), 0),
        (lambda x: x @ jf.transpose(x, [0, 2, 1]), (2, 3, 5), 0),
        (lambda x: x @ jf.transpose(x, [1, 0, 2]), (3, 3, 3), 1),
        (lambda x: (lambda t: t @ x + t)(jf.transpose(x, [1, 0])), (3, 3), 1),
    ],
)
async def test_a_product_reads_a_transposed_operand_where_it_lies(build, shape, transposes_left):
    assert (await Rewritten(build, shape).check(normal(*shape)))["Transpose"] == transposes_left


@pytest.mark.parametrize(("shift", "axis"), [(1, 0), (-7, -1), ([5], [1]), (3, 0)])
async def test_a_short_roll_is_two_slices(shift, axis):
    rewritten = Rewritten(lambda x: jf.roll(x, shift, axis), (3, 4), passes=[decompose])
    assert "Roll" not in await rewritten.check(normal(3, 4))
