"""Every kernel compiles for a real GPU. `test_cuda.py` runs this file.

Sessions run against a stand-in for the driver, and each launch compiles its kernel for its arguments' types instead.
"""

import contextlib
import math
import re
from functools import cache
from unittest.mock import Mock

import numpy as np
import pytest
from numba import cuda
from numba.cuda.core import config
from numba.cuda.typing.typeof import typeof

import jitflow as jf
from jitflow.cuda import cublas, detection, gpu
from jitflow.cuda.gpu import Gpu
from jitflow.cuda.kernel import Kernel
from jitflow.cuda.launchers.elementwise import launch_formula
from jitflow.ir.expressions import Apply, Read
from jitflow.ops.maths.elementwise import find_elementwise
from jitflow.ops.state.update_rules import RULES
from tests.support.gpu_ops import GPU, NODES, elementwise_nodes, floats, one_node, update

PTX = {}


class HostArray(np.ndarray):
    copy_to_device = copy_to_host = Mock()


@cache
def compiled(kernel, types):
    PTX[kernel, types], _ = cuda.compile_ptx(kernel.function, types, cc=(8, 0))
    assert ".entry" in PTX[kernel, types]


@pytest.fixture(autouse=True)
def compile_instead_of_launching(monkeypatch):
    def launch(kernel, grid, block, stream, arguments):
        plain = [x.view(np.ndarray) if isinstance(x, HostArray) else x for x in arguments]
        compiled(kernel, tuple(map(typeof, plain)))

    monkeypatch.setattr(Kernel, "launch", launch)
    monkeypatch.setattr(detection, "_search", lambda: (1, ""))
    monkeypatch.setattr(cublas, "library", lambda: None)
    monkeypatch.setattr(cuda, "gpus", [contextlib.nullcontext()])
    monkeypatch.setattr(cuda, "device_array", lambda count, dtype: np.zeros(count, dtype).view(HostArray))
    monkeypatch.setattr(cuda, "pinned_array", np.zeros)
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: Mock(compute_capability=(8, 0)))
    monkeypatch.setattr(cuda, "stream", Mock())
    monkeypatch.setattr(cuda, "event", Mock())
    monkeypatch.setattr(gpu, "_free", lambda stream, pools: None)


def run(graph, fetches, feeds):
    with jf.Session(graph, jit="off") as session:
        session.run_sync(fetches, feeds)


def launch(expression, dtype, count, result_type=None):
    gpu, step = Gpu(0), Apply(expression, (), tuple(range(count)))
    launch_formula(
        gpu, [*map(Read, range(count)), step], [np.ones(2, dtype)] * count, [gpu.empty((2,), result_type or dtype)]
    )


def test_the_launchers_kernels():
    for node in NODES:
        run(*one_node(*node))
    for (kernel, types), ptx in PTX.items():
        if "float64" not in str(types):
            assert not re.search(r"\.f64\b", ptx), f"{kernel.function.__name__} computes in double precision"


@pytest.mark.parametrize("dtype", [jf.float32, jf.float64, jf.int32, jf.uint64])
def test_every_elementwise_op_in_one_kernel(dtype):
    def all_results(*operands):
        results = []
        for op, values, _ in elementwise_nodes(dtype):
            definition = find_elementwise(op)
            if dtype.is_floating or not re.search("Div|Mod|Pow|Inv$|Reciprocal", op):
                inputs = [operands[0] > 0, *operands[1:]] if "Select" in op else operands[: len(values)]
                result = definition.expression(definition.complete_attrs({"T": dtype}))(inputs)
                results.append(np.where(result, operands[0], 1) if result.dtype == bool else result)
        return sum(results[1:], results[0])

    before = len(PTX)
    launch(all_results, dtype.dtype, 3)
    assert len(PTX) == before + 1


def test_a_sum_of_int64s_may_wrap_round():
    before = set(PTX)
    launch(lambda x: x + 1 > x, np.int64, 1, bool)
    (key,) = PTX.keys() - before
    assert re.search(r"ld\.global\.[bsu]64", PTX[key]), "the answer was taken to be always true"


def test_update_rules():
    before = len(PTX)
    for rule in RULES:
        run(*update(rule))
    assert len(PTX) == before + len(RULES)


def test_a_users_function_is_compiled_in_or_left_to_the_host():
    def helper(x, scale=2.0):
        for coefficient in (0.5, 0.25):
            x = max(x, 0) * x + coefficient
        return np.exp(-x) * scale + math.copysign(math.atan(x), x) + np.floor(x * x + 1)

    with jf.Graph() as graph, jf.device(GPU):
        x = jf.placeholder(jf.float32, [2])
        inlined, on_host = jf.elementwise(lambda x: x / helper(x))(x), jf.elementwise(lambda x: float(repr(int(x))))(x)
    before = len(PTX)
    run(graph, inlined, {x: floats(2)})
    run(graph, on_host, {x: floats(2)})
    assert len(PTX) == before + 1
    assert "mul.rn.f64" in [*PTX.values()][-1]  # which cannot be merged with a sum


def test_a_small_grid_gives_no_warning_and_numbas_setting_is_left_alone():
    kernel = Kernel(lambda: None)
    assert [kernel.configured(grid, 256, 0).griddim for grid in (1, (2, 3))] == [(1, 1, 1), (2, 3, 1)]
    assert config.CUDA_LOW_OCCUPANCY_WARNINGS
