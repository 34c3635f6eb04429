import numpy as np
import pytest

import jitflow as jf
from jitflow.autodiff.activity import active_nodes, active_ports
from jitflow.build import nest
from jitflow.ops.gradients.table import find_rule
from jitflow.ops.gradients.terms import RULES
from jitflow.ops.registry import all_ops, find_op
from jitflow.testing import check_gradients
from tests.autodiff.rule_cases import CASES

# They share the rules of GatherV2 and GatherNd, and take a variable; see test_gradients.py.
ON_VARIABLES = {"ResourceGather", "ResourceGatherNd"}


def bent(function, order):
    """Squaring makes the gradients that reach an op depend on the inputs, so that its gradient ops are tested."""

    def build(*inputs):
        ys = [y for y in nest.flatten(function(*inputs)) if y.dtype.kind in "fc"]
        return [y * y / 2 + y for y in ys] if order > 1 else ys

    return build


@pytest.mark.parametrize("name", CASES)
async def test_rule_matches_finite_differences(name):
    function, inputs, options = CASES[name]
    await check_gradients(bent(function, options["order"]), *inputs, **options)
    await check_gradients(function, *inputs, **{**options, "order": 1}, static_shapes=False)


def test_every_rule_has_a_case():
    covered = set()
    for function, inputs, options in CASES.values():
        with jf.Graph():
            xs = [jf.placeholder(x.dtype, x.shape) for x in inputs]
            ys = bent(function, options["order"])(*xs)
            for _ in range(options["order"] - 1):
                ys += jf.gradients(ys, xs, unconnected_gradients="zero")
        active = active_ports([y._port for y in ys], [x._port for x in xs], ())
        covered |= {node.op for node in active_nodes(active, ())}
    assert set(filter(find_rule, all_ops())) - covered == ON_VARIABLES


def test_rules_name_real_ops_whose_definitions_give_no_gradient():
    assert [name for name in RULES if find_op(name) is None or find_op(name).gradient] == []


async def test_a_wrong_gradient_is_caught():
    @jf.op(jf.float64, shape=[2], stateful=False, gradient=lambda op, dy: dy * op.inputs[0])
    def square(x):
        return x * x

    with pytest.raises(AssertionError, match="order 1 for input 0"):
        await check_gradients(square, np.array([1.0, 2.0]))
