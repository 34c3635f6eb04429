import pytest

import jitflow as jf
from tests.support.building import refused, run


def test_a_variable_starts_afresh_in_each_session(graph):
    v = jf.Variable([1.0, 2.0], name="v")
    step = v.assign_add([1, 1])
    assert graph.variables == [v]
    assert graph["v/Assign"].attrs["_jitflow_init"]
    for _ in range(2):
        with jf.Session(graph, jit="off") as session:
            assert [session.run_sync(step).tolist() for _ in range(2)] == [[2, 3], [3, 4]]
            assert session.run_sync(v).tolist() == [3, 4]


def test_initial_values_may_be_random_or_read_other_variables(graph):
    first = jf.Variable(jf.random.normal([3], seed=1))
    second = jf.Variable(first * 2)
    a, b = run([first, second])
    assert a.any()
    assert (b == 2 * a).all()


def test_a_variable_made_in_a_loop_is_built_outside(graph):
    def body(i, _):
        return i + 1, jf.Variable(jf.constant(10)).assign_add(1) + jf.Variable(lambda: jf.ones([], jf.int32))

    assert run(jf.while_loop(lambda i, _: i < 3, body, (0, 0))[1]) == 14
    with refused(graph, "initial value cannot be"):
        jf.while_loop(lambda i: i < 3, lambda i: jf.Variable(i) + 1, [0])
    assert len(graph.variables) == 2


def test_an_assignment_keeps_the_declared_shape(graph):
    v, fed = jf.Variable([1, 2]), jf.placeholder(jf.int32, [None])
    with refused(graph, "does not fit"):
        v.assign([1, 2, 3])
    with pytest.raises(jf.errors.InvalidArgumentError):
        run(v.assign(fed), {fed: [1, 2, 3]})
    assert run(jf.Variable([1], shape=[None]).assign(fed), {fed: [1, 2, 3]}).tolist() == [1, 2, 3]


def test_rows_are_read_and_changed_in_place(graph):
    v = jf.Variable([[1], [2], [3]])
    with jf.control_dependencies([v.scatter_nd_add([[2]], [[10]])]):
        assert run(jf.gather(v, [2, 0])).tolist() == [[13], [1]]


def test_a_queue_keeps_its_order_inside_a_loop(graph):
    queue = jf.FIFOQueue(10, [jf.int32, jf.float32], [[], [2]], names=["number", "pair"])

    def body(i):
        queue.enqueue({"number": i, "pair": [1, 2]})
        queue.enqueue({"number": -i, "pair": [3, 4]})
        return i + 1

    with jf.control_dependencies(jf.while_loop(lambda i: i < 3, body, [1])):
        taken = queue.dequeue_many(4)
    assert taken["pair"].shape == (4, 2)
    assert run(taken["number"]).tolist() == [1, -1, 2, -2]
    with refused(graph, "expected shape"):
        queue.enqueue({"number": 1, "pair": [1]})


def test_a_session_keeps_a_tensor_by_its_handle(graph):
    kept, name = jf.get_session_handle(jf.range(3)), jf.placeholder(jf.string, [])
    again = jf.get_session_tensor(name, jf.int32)
    with jf.Session(graph, jit="off") as session:
        assert session.run_sync(again, {name: session.run_sync(kept)}).tolist() == [0, 1, 2]


def test_a_variable_is_fetched_by_its_name(graph):
    variable = jf.Variable(initial_value=[1.0, 2.0], name="w")
    with jf.Session(graph.to_graph_def(), jit="off") as session:
        assert session.run_sync(variable.name).tolist() == [1, 2]


def test_a_callable_tells_the_shapes_that_follow_from_variables(graph):
    x = jf.placeholder(jf.float32, [None, 2])
    with jf.Session(graph, jit="off") as session:
        assert session.make_callable(x + jf.Variable([1.0, 2.0]), [x]).outputs.shape == (None, 2)
