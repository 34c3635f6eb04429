"""The workloads of benchmarks/gpu.py at small sizes: each gives the CPU's answer, and is launched as CUDA graphs."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import jitflow as jf
from tests.support.gpu_arrays import on_gpu
from tests.support.gpu_ops import GPU

WORKLOADS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/gpu_workloads.py"))
NAMES = ["tanh", "exp", "reshape", "transpose", "split", "concat", "sigmoid", "while_loop"]
M = SimpleNamespace(**{name: getattr(jf, name) for name in NAMES}, relu=jf.nn.relu, softmax=jf.nn.softmax)
M.sum, M.rsqrt, M.conv = jf.reduce_sum, jf.math.rsqrt, lambda x, w: jf.nn.conv2d(x, w, 1, "SAME")


@pytest.mark.parametrize(
    ("name", "sizes", "most_graphs"),
    [
        ("call", {}, 1),
        ("elementwise", {"rows": 32, "columns": 1024}, 1),
        ("mlp", {"batch": 5, "width": 24}, 1),
        ("cnn", {"batch": 2, "side": 6, "channels": 4}, 1),
        ("encoder", {"batch": 2, "length": 6, "width": 24}, 1),
        ("lstm", {"batch": 3, "width": 8}, 1),
        ("ode", {"count": 300}, 2),  # one copies the state in, and one has all 500 steps
        ("solver", {"count": 48}, 4),  # one copies the state in, and each other has up to 32 steps
    ],
)
async def test_workload(calls, name, sizes, most_graphs):
    work = WORKLOADS[name](**sizes)
    with jf.Graph() as graph:
        inputs = [jf.placeholder(jf.float32, array.shape) for array in work.feeds]
        output = work.program(M, [jf.constant(array) for array in work.weights], *inputs)
    async with jf.Session(graph, jit="off") as session:
        expected = await session.make_callable(output, inputs)(*work.feeds)
    async with jf.Session(graph, device=GPU) as session:
        function, feeds = (
            session.make_callable(output, inputs, fetch_devices={output: GPU}),
            list(map(on_gpu, work.feeds)),
        )
        for _ in range(3):
            calls.clear()
            np.testing.assert_allclose((await function(*feeds)).copy_to_host(), expected, rtol=2e-3, atol=2e-3)
    assert 1 <= calls.count("graph") <= most_graphs
    assert not {"launch", "capture"} & set(calls)
