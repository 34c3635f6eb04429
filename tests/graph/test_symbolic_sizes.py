import itertools
import math
import zlib

import numpy as np
import pytest

import jitflow as jf
from jitflow import dtypes
from jitflow.errors import OpError
from jitflow.graph.feed_sizes import admits, sizes_like, unrelated_sizes
from jitflow.graph.inference import infer_statics, static_of
from jitflow.kernels.choice import all_selectors
from jitflow.ops.attrs import ShapeAttr
from jitflow.ops.static import Static, SymbolicStatic
from jitflow.ops.symbolic import Polynomial, symbol
from jitflow.ops.symbolic_rules import infer_with_symbols
from tests.hardening.seeds import SEEDS, Draw
from tests.ops.arrays.calls import call, run
from tests.support.kernels import node_for
from tests.support.sketch import Sketch

N, M = symbol("n", 1, 1000, is_fed=True), symbol("m", 1, 1000, is_fed=True)
ANY_N, ANY_M = symbol("n", is_fed=True), symbol("m", is_fed=True)


def value_of(symbol, values):
    return min(values[symbol.caps], symbol.most) if symbol.caps else values[symbol.name]


def evaluated(size, values):
    if not isinstance(size, Polynomial):
        return size
    return sum(n * math.prod(value_of(each, values) for each in factors) for factors, n in size.terms.items())


def disguised(draw, x, values):
    """Return facts about an array in which some sizes, or some items, are symbols."""

    def hidden(size):
        if size < 0 or draw.int(0, 2) == 0:
            return size
        values[name := f"{draw.choice('a', 'b')}{size}"] = size
        return symbol(name, min(size, name[0] == "a"), max(size, 1000))

    if x.dtype.kind == "i" and x.ndim < 2 and draw.flag():
        items = tuple(map(hidden, x.ravel().tolist()))
        return SymbolicStatic(x.shape, items) if items != tuple(x.flat) else Static(x.shape, x)
    return Static(x.shape, x) if x.dtype.kind == "i" and draw.flag() else SymbolicStatic(tuple(map(hidden, x.shape)))


def test_what_shape_rules_derive_from_symbols_holds_for_their_values():
    derived = 0
    for key, number in itertools.product(sorted(SEEDS.keys() & all_selectors().keys()), range(8)):
        draw, op = Draw([zlib.crc32(key.encode()), number], True), key.partition(":")[0]
        inputs, attrs = SEEDS[key](draw, op)
        if not all(isinstance(x, np.ndarray) for x in inputs):
            continue
        made, values = call(op, *inputs, **attrs), {}
        definition = node_for(op, made.inputs, **made.attrs)._definition
        try:
            results = [] if definition.stateful or op.startswith(("Optional", "TensorList")) else run(made)
        except OpError:
            continue
        statics = infer_with_symbols(definition, [disguised(draw, x, values) for x in made.inputs], made.attrs)
        for static, result in zip(statics, results, strict=False):
            if isinstance(static, SymbolicStatic):
                derived += 1
                pairs = [*zip(static.sizes, result.shape, strict=True)]
                pairs += zip(static.terms, result.flat, strict=True) if static.known_items else []
                assert all(evaluated(size, values) in (None, real) for size, real in pairs), made
    assert derived > 300


def inferred(build, *sizes):
    with jf.Graph() as graph:
        declared = [SymbolicStatic(each).shape for each in sizes]
        result = build(*(jf.placeholder(jf.float32, shape, name=f"x{k}") for k, shape in enumerate(declared)))
    with jf.Session(graph, jit="off") as session:
        (plan,) = session.explain(result, [f"x{k}:0" for k in range(len(sizes))])._graphs
    plan._feed_sizes = sizes
    infer_statics(plan)
    return static_of(next(node for node in plan.nodes if node.op == "_Retval").inputs[0])


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda x: jf.reshape(x, [-1, 6]), (N * M, 6)),
        (lambda x: jf.reshape(x, [jf.shape(x)[0], -1, 2, 3]), (N, M, 2, 3)),
        (lambda x: jf.reshape(x, [jf.reduce_prod(jf.shape(x)[:2]), 6]), (N * M, 6)),
        (lambda x: jf.concat([x, x[:, :1]], 1), (N, M + 1, 6)),
        (lambda x: x[:, 1:, None, 0], (N, M - 1, 1)),
        (lambda x: jf.matmul(x, x, transpose_b=True), (N, M, M)),
        (lambda x: jf.range(jf.cast(jf.shape(x)[1], jf.int64) * 2), (2 * M,)),
        (lambda x: jf.zeros(jf.where(jf.equal(jf.shape(x), -1), 1, jf.shape(x))), (N, M, 6)),
        (lambda x: x + jf.ones([512, 6])[: jf.shape(x)[1]], (N, M, 6)),
        (lambda x: jf.while_loop(lambda y: jf.reduce_sum(y) < 9, lambda y: (y + 1,), (x,))[0], (N, M, 6)),
    ],
)
def test_sizes_follow_from_the_feeds(build, expected):
    assert inferred(build, (N, M, 6)).sizes == expected


def test_two_sizes_that_may_each_be_one_broadcast_to_a_third():
    (size,) = inferred(lambda x, y: x + y, (N,), (M,)).sizes
    assert isinstance(size, Polynomial)
    assert size not in (N, M)
    assert inferred(lambda x, y: x + y, (N,), (5,)).sizes == (5,)


def test_a_size_that_may_be_zero_does_not_cancel():
    assert inferred(lambda x: jf.reshape(x, [jf.shape(x)[0], -1]), (ANY_N, ANY_M)).sizes[1] != ANY_M
    assert inferred(lambda x: jf.shape(x)[0] > 0, (ANY_N,)).value is None
    assert inferred(lambda x: jf.shape(x)[0] > 0, (N,)).value


def test_arithmetic_that_may_overflow_is_not_followed():
    assert inferred(lambda x: jf.shape(x)[0] * 2**20, (N,)).terms == (N * 2**20,)
    assert inferred(lambda x: jf.shape(x)[0] * 2**22 > 0, (N,)).value is None
    assert inferred(lambda x: jf.cast(jf.shape(x)[0], jf.int8), (N,)).terms == (None,)


def test_a_size_that_a_loop_changes_has_a_symbol_for_each_iteration():
    graph = Sketch()
    graph.add("x", "_Arg", index=0, T=dtypes.float32, shape=ShapeAttr((None, None)))
    graph.const("p", True)

    def doubled(value):
        graph.const("axis", 0, f"^{value}")
        return graph.add("longer", "ConcatV2", value, value, "axis").name

    last = graph.loop("a", "x", "p", doubled)
    graph._feed_sizes = [(N, M)]
    infer_statics(graph)
    inside, longer, outside = (static_of(graph._port(name)).sizes for name in ("a/value", "longer", last))
    assert longer == (2 * inside[0], M)
    assert len({N, inside[0], outside[0]}) == 3


def test_a_cache_that_grows_keeps_the_other_sizes_of_its_loop():
    def build(x):
        def step(cache):
            positions = jf.range(length := jf.shape(cache)[1], length + 1)
            return (jf.concat([cache, cache[:, -1:] + jf.cast(positions, jf.float32)], 1),)

        (cache,) = jf.while_loop(lambda cache: jf.size(cache) < 99, step, (x,))
        return cache[:, -1:]

    assert inferred(build, (N, M)).sizes == (N, 1)


def test_a_guard_admits_only_feeds_that_are_as_it_says():
    declared = [(None, None), (None, None), None, (None, 3)]
    guard = sizes_like(declared, [(2, 2), (2, 2), (), (7, 3)])
    assert admits(guard, [(1, 9), (1, 9), (), (1, 3)])
    assert not admits(guard, [(1, 9), (1, 1), (), (1, 3)])
    assert not admits(guard, [(0, 9), (0, 9), (), (1, 3)])
    assert not admits(guard, [(1, 9), (1, 9), (1,), (1, 3)])
    assert not admits(guard, [(1, 10**5), (1, 10**5), (), (1, 3)])
    assert admits(unrelated_sizes(declared), [(0, 10**5), (4, 1), (1, 2, 3), (1, 3)])


def test_explain_shows_the_symbols():
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [None, None, 4])
        y = jf.reshape(x, [-1, 2])
    with jf.Session(graph) as session:
        assert "float32[2*s0_0*s0_1, 2]" in str(session.explain(y, [x]))
