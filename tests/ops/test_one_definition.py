"""A new elementwise op needs nothing but its definition."""

import numpy as np
import pytest

import jitflow as jf
from jitflow.build.raw import raw_builder
from jitflow.fusion.candidates import Role, role_of
from jitflow.ops.batching.table import find_rule
from jitflow.ops.definition import DEFINED
from jitflow.ops.maths.elementwise import unary
from jitflow.testing import check_gradients


@pytest.fixture
def log_sigmoid():
    @unary("LogSigmoid", "float", derivative=lambda ops, x, y: ops.Sigmoid(-x), cost=40)
    def expression(x):
        return np.minimum(x, 0) - np.log1p(np.exp(-np.abs(x)))

    yield lambda x: raw_builder(DEFINED["LogSigmoid"])(x=x)
    del DEFINED["LogSigmoid"]


async def test_its_derivative_is_its_gradient(log_sigmoid):
    await check_gradients(log_sigmoid, np.array([-2.0, 0.5, 3.0]), order=2)


def test_it_fuses_and_has_a_batching_rule(log_sigmoid):
    with jf.Graph():
        y = log_sigmoid(jf.placeholder(jf.float32, [4]))
        assert role_of(y.node) in (Role.MAP, Role.FREE_MAP)
    assert find_rule(DEFINED["LogSigmoid"])


def test_a_gpu_kernel_can_be_made_of_it(log_sigmoid):
    launchers = pytest.importorskip("jitflow.cuda.launchers")
    with jf.Graph():
        node = log_sigmoid(jf.placeholder(jf.float32, [4])).node
        assert launchers.launcher_of(node).accepts(node)
