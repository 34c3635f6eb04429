import asyncio
import os
import subprocess
import sys

import numpy as np
import pytest

import jitflow as jf
from jitflow.errors import FallbackWarning
from jitflow.native.loader import LOADER
from jitflow.session.tiers.shapes import MOST_SPECIALISATIONS


def doubling():
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [None])
        return graph, x, x * 2.0 + 1.0


def counting():
    with jf.Graph() as graph:
        n = jf.placeholder(jf.int32, [])
        return graph, n, jf.while_loop(lambda i: i < n, lambda i: i + 1, 0)


async def test_a_run_in_flight_picks_up_compiled_code():
    """Interpreted, these iterations would take hours."""
    graph, n, result = counting()
    async with jf.Session(graph) as session:
        assert await session.run(result, {n: 10_000_000}, timeout=300) == 10_000_000


async def test_auto_goes_over_to_the_fused_plan_by_itself():
    graph, n, result = counting()
    async with jf.Session(graph) as session, asyncio.timeout(300):
        function = session.make_callable(result, [n])
        while not hasattr(function._plan.fast_path, "graph"):
            assert await function(3) == 3
            await asyncio.sleep(0.01)
        assert [node.op for node in function._plan.fast_path.graph.nodes if "Loop" in node.op] == ["_Loop"]


async def test_new_shapes_do_not_compile_without_end():
    graph, x, y = doubling()
    async with jf.Session(graph, jit="fused") as session:
        function = session.make_callable(y, [x])
        for size in [*range(1, 300), 2, 20, 5, 2, 20, 5]:
            np.testing.assert_array_equal(await function(np.ones(size, np.float32)), np.full(size, 3))
        assert len(function._plan.executables) == 3  # unfused, for the first shape, and for the rest
        for size in range(2, 3 * MOST_SPECIALISATIONS):
            await function.warm_up(np.ones(size, np.float32))
        assert len(function._plan.executables) == MOST_SPECIALISATIONS + 2


async def test_a_second_shape_gets_its_own_code_if_it_comes_again():
    graph, x, y = doubling()
    async with jf.Session(graph, jit="fused") as session:
        function = session.make_callable(y, [x])
        for size in (1, 2, 2):
            await function(np.ones(size, np.float32))
        assert function._plan.fast_path.feeds[0].attrs["shape"].dims == (2,)


async def test_one_plan_serves_a_large_model_at_every_length_but_only_feeds_that_pass_its_guard():
    table = np.arange(1 << 21, dtype=np.float32)
    with jf.Graph() as graph:
        ids, mask = jf.placeholder(jf.int32, [None, None]), jf.placeholder(jf.float32, [None, None])
        y = jf.gather(table, ids) * mask + jf.cast(jf.shape(ids)[1] - jf.shape(mask)[1], jf.float32)
    async with jf.Session(graph, jit="fused") as session:
        function = session.make_callable(y, [ids, mask])

        async def check(shape, other):
            tokens = np.full(shape, 7, np.int32)
            expected = np.full(shape, 14 + shape[1] - other[1], np.float32)
            np.testing.assert_array_equal(await function(tokens, np.full(other, 2, np.float32)), expected, strict=True)

        for batch, length in [(1, 16), (1, 16), *((1 + k % 3, 1 + k) for k in range(200))]:
            await check((batch, length), (batch, length))
        assert len(function._plan.executables) == 2
        for shape, other in [((2, 5), (2, 1)), ((2, 5), (2, 5)), ((0, 5), (0, 5)), ((3, 4), (3, 1))]:
            await check(shape, other)
        with pytest.raises(jf.errors.InvalidArgumentError, match="broadcast"):
            await check((2, 5), (2, 4))


async def test_a_specialised_plan_follows_a_variable_that_changes_shape():
    with jf.Graph() as graph:
        v = jf.Variable([1.0, 2.0], shape=None)
        total = jf.while_loop(lambda i, _: i < 2, lambda i, t: (i + 1, t + jf.reduce_sum(v * 2.0)), (0, 0.0))[1]
    async with jf.Session(graph, jit="fused") as session:
        function = session.make_callable(total)
        assert [await function(), await function()] == [12, 12]
        await session.assign({v: [1.0, 2.0, 3.0]})
        assert await function() == 24


async def test_a_failed_fusion_falls_back_with_one_warning(monkeypatch):
    monkeypatch.setattr("jitflow.fusion.pipeline.fused_graph", lambda *_, **__: 1 / 0)
    graph, x, y = doubling()
    async with jf.Session(graph, jit="fused") as session:
        with pytest.warns(FallbackWarning, match="ZeroDivisionError") as caught:
            results = [await session.run(y, {x: np.ones(size)}) for size in (1, 2, 2)]
    assert [result.tolist() for result in results] == [[3], [3, 3], [3, 3]]
    assert len(caught) == 1


async def test_an_unwritable_cache_warns_once_and_compiles_in_memory(tmp_path, monkeypatch):
    graph, x, y = doubling()
    async with jf.Session(graph, jit="fused") as session:
        await session.run(y, {x: np.ones(1)})
        (tmp_path / "file").touch()
        monkeypatch.setenv("JITFLOW_CACHE_DIR", str(tmp_path / "file" / "cache"))
        for name in ("_cache_trouble", "_warned_of_cache"):
            monkeypatch.setattr(LOADER, name, None)
        with pytest.warns(FallbackWarning, match="JITFLOW_CACHE_DIR") as caught:
            sums = [(await session.run(y, {x: np.ones(size)})).sum() for size in (1237, 1238)]
    assert sums == [3 * 1237, 3 * 1238]
    assert len(caught) == 1


SCRIPT = """
import sys, warnings
import numpy as np
import jitflow as jf
from jitflow.native.target import host

with jf.Graph() as graph:
    x = jf.placeholder(jf.float32, [5, 37])
    weights = np.linspace(-1, 1, 37 * 37, dtype=np.float32).reshape(37, 37)
    y = jf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, jf.tanh(y @ weights) * 0.5 + x), (0, x))[1]
given = expected = np.linspace(0, 0.1, 5 * 37, dtype=np.float32).reshape(5, 37)
for _ in range(3):
    expected = np.tanh(expected @ weights) * 0.5 + given
exec(sys.argv[1])
with jf.Session(graph, jit="fused") as session, warnings.catch_warnings(record=True) as caught:
    np.testing.assert_allclose(session.run_sync(y, {x: given}), expected, atol=1e-4)
print(host().vector_bytes, host().has("avx512f"), len(caught))
"""


def run_script(prelude="", **variables):
    command = [sys.executable, "-c", SCRIPT, prelude]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_code_for_a_cpu_without_wide_vectors():
    assert run_script(JITFLOW_DISABLE_CPU_FEATURES="avx512,avx2,fma") == ["16", "False", "0"]


def test_no_compiler_at_all_means_one_warning(tmp_path):
    assert run_script("sys.executable = '/no/such/python'", JITFLOW_CACHE_DIR=str(tmp_path))[2] == "1"


async def test_explain_lists_passes_regions_and_devices():
    graph, x, y = doubling()
    async with jf.Session(graph) as session:
        explanation = session.explain(y, {x: np.ones(3)})
    assert "2 nodes in one elementwise kernel" in explanation
    assert "float32[3]" in explanation
    assert "device:CPU:0" in explanation
    assert "Mul(" in explanation.after["prune"]
    assert "Mul(" not in explanation.after["fuse_elementwise"]


async def test_an_assignment_reaches_code_that_has_the_weights_built_in():
    with jf.Graph() as graph:
        x, weights = jf.placeholder(jf.float32, [None]), jf.Variable([1.0, 2.0])
        y = jf.reduce_sum(x) * weights
    async with jf.Session(graph, jit="fused") as session:
        function = session.make_callable(y, [x])
        assert [(await function([1.0] * size)).tolist() for size in (1, 2, 1)] == [[1, 2], [2, 4], [1, 2]]
        compiling = asyncio.create_task(function([1.0] * 3))
        await asyncio.sleep(0)
        await session.assign({weights: [5.0, 6.0]})
        assert [(await function([1.0] * size)).tolist() for size in (2, 1)] == [[10, 12], [5, 6]]
        assert (await compiling).tolist() in ([3, 6], [15, 18])
