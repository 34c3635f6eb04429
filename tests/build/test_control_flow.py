from collections import Counter, namedtuple

import numpy as np
import pytest

import jitflow as jf
from tests.support.building import refused, run

Pair = namedtuple("Pair", "left right")


def repeat(times, body, *values, **options):
    """The values after `times` steps of `body`."""
    return jf.while_loop(lambda i, *_: i < times, lambda i, *now: (i + 1, *body(*now)), (0, *values), **options)[1:]


def test_cond_runs_one_branch_and_keeps_the_structure(graph):
    flag, x = jf.placeholder(jf.bool, []), jf.placeholder(jf.int32, [2])
    result = jf.cond(flag, lambda: {"a": Pair(x, None), "b": x[:1] // 0}, lambda: {"b": x, "a": Pair([7, 8], None)})
    assert (result["a"].left.shape, result["a"].right, result["b"].shape) == ((2,), None, (None,))
    assert [value.tolist() for value in run([result["a"].left, result["b"]], {flag: False, x: [1, 2]})] == [
        [7, 8],
        [1, 2],
    ]


@pytest.mark.parametrize("count", [1, 2, 5])
def test_switch_case_takes_the_last_branch_for_any_other_index(graph, count):
    branches = [lambda k=k: jf.constant(k) for k in range(count)]
    results = [jf.switch_case(index, branches) for index in range(-1, count + 1)]
    assert run(results) == [count - 1, *range(count), count - 1]


def test_loop_variables_may_be_nested(graph):
    def body(state):
        left, right = state["pair"]
        return [{"log": state["log"].write(state["log"].size(), left), "pair": Pair(right, left + right)}]

    (state,) = repeat(6, body, {"pair": Pair(0, 1), "log": jf.TensorArray(jf.int32, dynamic_size=True)})
    assert run(state["log"].stack()).tolist() == [0, 1, 1, 2, 3, 5]
    assert run(state["pair"].right) == 13


def test_maximum_iterations_and_a_lone_variable(graph):
    assert run(jf.while_loop(lambda x: True, lambda x: x * 2, jf.constant(1), maximum_iterations=5)) == 32
    assert run(jf.while_loop(lambda x: x < 5, lambda x: x * 2, [1], maximum_iterations=jf.constant(9, jf.int64))) == [8]


def test_a_body_may_give_an_outer_tensor_or_a_constant(graph):
    outer = jf.constant(5)
    assert run(repeat(2, lambda a, b, c: (outer, 3, outer * outer), 0, 0, 0)) == (5, 3, 25)


def test_a_plain_loop_has_no_spare_nodes(graph):
    start, limit, step = (jf.placeholder(jf.int32, []) for _ in range(3))
    jf.while_loop(lambda i: i < limit, lambda i: i + step, [start])
    once = dict.fromkeys(["Merge", "Less", "LoopCond", "Switch", "AddV2", "NextIteration", "Exit"], 1)
    assert Counter(node.op for node in graph.nodes) == {"Placeholder": 3, "Enter": 3, **once}
    (loop,) = graph._outermost.constructs
    assert [variable.enter.inputs[0] for variable in loop.variables] == [start._port]


def test_static_shapes_relax_only_where_they_change(graph):
    inside = []

    def body(grows, follows, stays):
        inside.append(follows * 2)
        return jf.concat([grows, stays], 0), grows, stays + 1

    results = repeat(3, body, *[jf.ones([1, 3])] * 3)
    assert [result.shape for result in results] == [(None, 3), (None, 3), (1, 3)]
    assert [tensor.shape for tensor in inside] == [(None, 3)]
    assert [value.shape for value in run(results)] == [(4, 3), (3, 3), (1, 3)]


def test_a_loop_variable_may_change_rank(graph):
    x, total = repeat(2, lambda x, _: (jf.stack([x, x]), jf.reduce_sum(x)), jf.ones([2]), 0.0)
    assert x.shape is None
    assert run(total) == 4
    with refused(graph, "rank"):
        repeat(2, lambda x: [jf.nn.softmax(x, 0)[None]], np.ones([2, 2]))


def _through_an_array(x):
    return jf.TensorArray(jf.float32, 1).write(0, x).element_shape[0]


def _in_an_initial_value(x):
    def initial():
        return repeat(1, lambda y: [y], float(len(x)))[0]

    return jf.Variable(initial)


@pytest.mark.parametrize(
    "read",
    [
        len,
        list,
        jf.unstack,
        _through_an_array,
        _in_an_initial_value,
        lambda x: x.shape[0],
        lambda x: (x * 2).shape[:1],
        lambda x: [*x.shape],
        lambda x: np.prod(x.shape),
        lambda x: np.zeros(x.shape),
        lambda x: jf.zeros(x.shape),
        lambda x: jf.reshape(x, (1,) + x.shape),  # noqa: RUF005
        lambda x: x.shape == (1, 3),
        lambda x: {x.shape: 0},
        lambda x: 1 in x.shape,
        lambda x: jf.cond(x[0, 0] > 0, lambda: len(x), lambda: 0),
        lambda x: repeat(2, lambda y: [y * len(y)], x),
    ],
)
def test_reading_a_size_that_the_loop_changes_is_an_error(graph, read):
    def body(x, rows):
        read(x)
        return [jf.concat([x, jf.ones([rows, x.shape[1]])], 0)]

    repeat(2, lambda x: body(x, 0), jf.ones([1, 3]))
    with pytest.raises(jf.errors.InvalidArgumentError, match=r"\.py read .* first iteration"):
        repeat(2, lambda x: body(x, 1), jf.ones([1, 3]))


def test_reading_a_rank_is_an_error_only_if_the_loop_changes_it(graph):
    assert run(repeat(2, lambda x: [jf.concat([x, [float(x.ndim)]], 0)], jf.zeros([1])))[0].tolist() == [0, 1, 1]
    with refused(graph, "read its static rank"):
        repeat(2, lambda x: [x[None] * x.ndim], 1.0)


def test_a_gradient_in_a_body_reads_no_size(graph):
    def body(x):
        return [jf.concat([x, *jf.gradients(x * x, [x], grad_ys=x)], 0)]

    assert run(repeat(2, body, jf.ones([1])))[0].tolist() == [1, 2, 2, 8]


def test_shape_invariants_are_what_the_body_sees(graph):
    def body(x):
        assert x.shape == (None,)
        return [jf.concat([x, x], 0)]

    assert run(repeat(2, body, jf.ones([1]), shape_invariants=([], [None])))[0].shape == (4,)


def test_a_branch_may_be_impossible_in_the_first_iteration(graph):
    def body(x):
        return [jf.concat([x, [jf.cond(jf.size(x) > 0, lambda: x[-1] * 2, lambda: 1.0)]], 0)]

    assert run(repeat(3, body, jf.zeros([0])))[0].tolist() == [1, 2, 4]
    with refused(graph, "StridedSlice"):
        repeat(
            3,
            lambda x: [x + jf.reduce_sum(jf.cond(jf.size(x) > 0, lambda: x[-1], lambda: 1.0))],
            np.zeros(0, np.float32),
        )


def test_mistakes_in_control_flow_leave_the_graph_unchanged(graph):
    x, flag, v = jf.constant(1.0), jf.constant(True), jf.Variable(0)
    for match, mistake in [
        ("differ in type", lambda: jf.cond(flag, lambda: x, lambda: v.assign(1))),
        ("different structures", lambda: jf.cond(flag, lambda: (x, x), lambda: x)),
        ("must be a scalar", lambda: jf.cond([True, True], lambda: x, lambda: x)),
        ("must be a function", lambda: jf.cond(flag, x, x)),
        ("change in type", lambda: jf.while_loop(lambda i: i < 1, lambda i: x, [0])),
        ("structure", lambda: jf.while_loop(lambda a, b: flag, lambda a, b: a, [x, x])),
        ("not bool", lambda: jf.while_loop(lambda a: a, lambda a: a, [x])),
        ("parallel_iterations", lambda: jf.while_loop(lambda a: flag, lambda a: a, [x], 0)),
        ("dtype=", lambda: jf.map_fn(lambda i: x, [1, 2])),
    ]:
        with refused(graph, match):
            mistake()
    with refused(graph, "division", ZeroDivisionError):
        repeat(2, lambda a: [a + x + 1 / 0], x)


def test_a_body_can_go_on_after_a_mistake(graph):
    outer, v = jf.constant([1, 2]), jf.Variable(0)

    def body(total):
        with pytest.raises(jf.errors.InvalidArgumentError):
            jf.cond(total > 0, lambda: v.assign_add(100) + outer, lambda: outer * [1, 2, 3])
        return [total + outer[1] + v.assign_add(1)]

    assert run(repeat(2, body, 0)) == (7,)


def test_a_tensor_cannot_leave_its_loop_or_branch(graph):
    leaked = []
    repeat(1, lambda x: leaked.append(x + 1) or [x], 0)
    jf.cond(True, lambda: leaked.append(jf.constant(1)), lambda: None)
    with refused(graph, "body of loop 'while'"):
        leaked[0] + leaked[0]
    with refused(graph, "true branch of 'cond'"):
        repeat(1, lambda x: [x + leaked[1]], 0)


def test_a_loop_waits_for_the_control_dependencies_around_it(graph):
    v = jf.Variable(0)
    with jf.control_dependencies([v.assign(repeat(30, lambda x: [x + 1], -27)[0])]):
        (count,) = jf.while_loop(lambda i: i < v, lambda i: i + 1, [0])
        chosen = jf.cond(True, lambda: v + 0, lambda: -1)
    assert run([count, chosen]) == [3, 3]


def test_an_op_in_a_loop_can_wait_for_one_outside(graph):
    v = jf.Variable(0)
    set_late = v.assign(repeat(30, lambda x: [x + 1], 0)[0])

    def body(total):
        with jf.control_dependencies([set_late, total]):
            return [total + v]

    assert run(repeat(2, body, 0)) == (60,)


def test_map_fn_scan_and_folds(graph):
    rows = np.arange(6, dtype=np.float32).reshape(3, 2)
    mapped = jf.map_fn(lambda p: {"y": p[0] * 2, "n": p[1] + 1}, (rows, jf.range(3)), {"y": jf.float32, "n": jf.int32})
    assert mapped["y"].shape == (3, 2)
    assert run(mapped["y"]).tolist() == (rows * 2).tolist()
    assert run(jf.scan(lambda a, x: a * 10 + x, [1, 2, 3])).tolist() == [1, 12, 123]
    assert run(jf.scan(lambda a, x: a * 10 + x, [1, 2, 3], 4, reverse=True)).tolist() == [4321, 432, 43]
    assert run([jf.foldl(lambda a, x: a * 10 + x, [1, 2, 3]), jf.foldr(lambda a, x: a * 10 + x, [1, 2, 3], 4)]) == [
        123,
        4321,
    ]


def test_a_list_as_the_initial_state_is_a_structure(graph):
    assert run(jf.foldl(lambda state, x: [state[1], state[0] + x], [1, 2, 3], [10, 20])) == [22, 14]


def test_no_rows_give_an_empty_result_of_the_right_shape(graph):
    x = jf.placeholder(jf.float32, [None, 2])
    results = [jf.map_fn(lambda row: jf.tile(row, [2]), x), jf.scan(lambda a, row: a + row, x, jf.zeros([2]))]
    assert [result.shape for result in results] == [(None, 4), (None, 2)]
    assert [value.shape for value in run(results, {x: np.zeros((0, 2))})] == [(0, 4), (0, 2)]


def test_a_map_in_a_loop_follows_a_changing_shape(graph):
    grown, kept = repeat(
        2, lambda a, b: (jf.map_fn(lambda r: jf.tile(r, [2]), a), jf.map_fn(jf.exp, b)), *[jf.ones([2, 1])] * 2
    )
    assert (grown.shape, kept.shape) == ((2, None), (2, 1))
    assert run(grown).shape == (2, 4)


def test_a_failed_loop_leaves_an_arrays_element_shape_open(graph):
    array = jf.TensorArray(jf.float32, 1)
    with refused(graph, "structure"):
        repeat(1, lambda a: [a.write(0, [1.0, 2.0]), a], array)
    written = array.write(0, [1.0])
    assert run(written.stack()).tolist() == [[1]]
    with refused(graph, "infer_shape=False"):
        written.write(0, [1.0, 2.0])


def test_an_invariant_of_any_rank_adds_no_check_that_tensorflow_refuses(graph):
    [y] = jf.while_loop(lambda x: jf.rank(x) < 2, lambda x: [x[None]], [1.0], shape_invariants=[None])
    assert run(y).tolist() == [[1]]
    assert "EnsureShape" not in {node.op for node in graph.nodes}


def test_a_predicate_may_be_a_vector_of_one(graph):
    [x] = jf.while_loop(lambda x: x < 5, lambda x: [jf.cond(x > 1, lambda: x * 2, lambda: x + 1)], [jf.constant([0])])
    assert run(x).tolist() == [8]


def test_case_takes_the_first_predicate_that_holds(graph):
    x = jf.placeholder(jf.int32, [])
    pairs = [(x > 5, lambda: 10), (x > 2, lambda: 20)]
    lenient, strict = jf.case(pairs, lambda: 30), jf.case(pairs, exclusive=True)
    assert [run(lenient, {x: value}) for value in (6, 3, 0)] == [10, 20, 30]
    assert run(strict, {x: 3}) == 20
    for value, problem in (6, "several predicates"), (0, "no predicate"):
        with pytest.raises(jf.errors.InvalidArgumentError, match=problem):
            run(strict, {x: value})
