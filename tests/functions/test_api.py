import asyncio
import gc
import inspect
import pickle
import subprocess
import sys
import weakref

import numpy as np
import pytest

import jitflow as jf
from tests.support.functions import assert_same, interpreted

V = np.array([3.0, 1.0, 4.0])
SCALE, WEIGHTS = 2.0, np.ones(3)


def versions(function):
    return len(function._versions.all)


def helper(x):
    return x + 1


@interpreted
def scaled(x, mode="plain"):
    return helper(x * WEIGHTS) * SCALE if mode == "plain" else -x


def test_numbers_and_shapes_make_no_version_but_strings_and_dtypes_do():
    @interpreted
    def f(x, n, *, mode=None, ids=()):
        return x[:n].sum() + sum(ids) if mode is None else len(mode)

    for size in range(1, 5):
        assert f(np.ones(size), size, ids=list(range(size + 10))) == size + sum(range(size + 10))
    assert versions(f) == 1
    assert (f(V, 1, mode="ab"), f(V, 2, mode="abc"), f(V.astype(np.float32), 1), f(V, 1, mode="ab")) == (2, 3, 3, 2)
    assert versions(f) == 4


def test_sizes_that_must_be_built_in_make_only_so_many_versions():
    f = interpreted(lambda x: len(tuple(x)))
    assert [f(np.ones(size)) for size in range(40)] == list(range(40))
    assert f._versions._specialised_count == 32


def test_each_call_sees_what_it_captures(monkeypatch):
    module = sys.modules[__name__]
    monkeypatch.setattr(module, "WEIGHTS", np.ones(3))
    changes = [
        lambda: None,
        lambda: WEIGHTS.fill(5),
        lambda: monkeypatch.setattr(module, "WEIGHTS", V),
        lambda: monkeypatch.setattr(module, "helper", lambda x: x - 1),
        *[lambda scale=scale: monkeypatch.setattr(module, "SCALE", scale) for scale in (3.0, 4.0, 5.0)],
    ]
    for change in changes:
        change()
        assert_same(scaled(V), scaled.__wrapped__(V))
    assert versions(scaled) == 3


def test_closures_are_read_through_and_share_a_version():
    apply = interpreted(lambda function, x: function(x))
    for offset in (1.0, 2.0, 3.0, 4.0):
        assert_same(apply((lambda by: lambda x: x + by)(offset), V), V + offset)
    assert versions(apply) == 2


class Layer:
    def __init__(self, weights, rate):
        self.weights, self.rate = weights, rate

    @interpreted
    def step(self, gradient):
        self.weights -= self.rate * gradient
        return self.norm()

    @interpreted
    def norm(self):
        return np.linalg.norm(self.weights)

    @classmethod
    @interpreted
    def twice(cls, x):
        return 2 * x


def test_methods_read_their_instance_and_do_not_keep_it():
    for rate in (0.5, 0.25, 2.0):
        layer = Layer(np.zeros(3), rate)
        assert_same(layer.step(V), np.linalg.norm(rate * V))
        assert_same(layer.weights, -rate * V)
    assert versions(Layer.step) == 2 and Layer.twice(2) == 4
    assert layer.norm.with_options(timeout=60)() == layer.norm.__wrapped__()
    reference = weakref.ref(layer)
    del layer
    gc.collect()
    assert reference() is None


def test_results_are_the_callers_own_unless_python_would_return_the_argument():
    f = interpreted(lambda x: (x, x.copy(), np.zeros(2)))
    same, copy, zeros = f(V)
    zeros += 1
    assert same is V and not np.shares_memory(copy, V) and not f(V)[2].any()


def test_it_looks_like_the_plain_function():
    async def plain(x, y=2):
        """Add."""

    f = jf.function(plain)
    assert f.__wrapped__ is plain and f.__doc__ == "Add." and inspect.signature(f) == inspect.signature(plain)
    assert inspect.iscoroutinefunction(f) and pickle.loads(pickle.dumps(scaled)) is scaled
    with pytest.raises(TypeError, match="missing a required argument"):
        f.call_sync()
    with pytest.raises(jf.errors.InvalidArgumentError, match="jit must be"):
        jf.function(jit="fast")


def test_it_works_at_the_asyncio_prompt_where_there_is_no_source():
    typed = """import jitflow as jf
def half(n):
    return n // 2 if n % 2 == 0 else 3 * n + 1

@jf.function(jit="off")
async def steps(n):
    count = 0
    while n > 1:
        n, count = half(n), count + 1
    return count

print("steps:", await steps(6))
"""
    ran = subprocess.run([sys.executable, "-m", "asyncio"], input=typed, capture_output=True, text=True, timeout=300)
    assert "steps: 8" in ran.stdout, ran.stderr


def _clipped_sum(x, limit):
    assert limit > 0, "the limit must be positive"
    total = 0.0
    for value in x:
        if total + value > limit:
            break
        total += value
    return {"total": total, "count": len(x) + 1}


def test_called_on_tensors_it_builds_itself_into_their_graph():
    with jf.Graph() as graph:
        x, limit = jf.placeholder(jf.float64, [None]), jf.placeholder(jf.float64, [])
        built = jf.function(_clipped_sum)(x, limit)
        (slope,) = jf.gradients(built["total"], [x])
    with jf.Session(graph, jit="off") as session:
        assert session.run_sync(built, {x: V, limit: 5}) == {"total": 4, "count": 4}
        assert session.run_sync(slope, {x: V, limit: 5}).tolist() == [1, 1, 0]
        with pytest.raises(jf.errors.InvalidArgumentError, match="must be positive"):
            session.run_sync(built["count"], {x: V, limit: 0})


async def test_it_is_exported_with_only_tensorflows_ops(tmp_path):
    await jf.save_model(jf.function(_clipped_sum), tmp_path / "model", inputs={"x": (jf.float64, [None]), "limit": 1.0})
    async with await jf.load_model(tmp_path / "model", jit="off") as model:
        assert await model(x=V, limit=5.0) == {"total": 4, "count": 4}
        assert not any(node.op.startswith("_") for node in model.session.graph.nodes)


async def test_batched_calls_share_a_run_and_the_captured_weights():
    weights = np.arange(6.0).reshape(3, 2)
    f = interpreted(lambda x, scale: np.tanh(x @ weights) * scale)
    batched = f.batched(4, 60)
    rows = [V[None] / (row + 9) for row in range(4)]
    await batched.check_batching(rows[0], 2.0)
    await batched.warm_up(rows[0], 2.0)
    assert_same(await asyncio.gather(*[batched(row, 2.0) for row in rows]), [f.__wrapped__(row, 2.0) for row in rows])


def test_explain_and_traces_carry_source_lines():
    f, trace = interpreted(helper), jf.Trace()
    where = f"test_api.py:{helper.__code__.co_firstlineno + 1}"
    assert where in f.explain(V)
    f.with_options(trace=trace)(V)
    assert where in {event.source for event in trace.events}


def test_warm_up_leaves_nothing_to_compile():
    f = jf.function(helper)
    f.warm_up(V)
    (version,) = f._versions.all
    assert version.callable._plan.fast_path.enter(V)[0].tolist() == f(V).tolist() == [4, 2, 5]
