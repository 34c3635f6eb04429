import numpy as np

import jitflow as jf
from tests.support.building import refused, run


def test_added_nodes_take_attrs_as_users_write_them(graph):
    graph.add_node("Const", attrs={"value": [[1, 2]], "dtype": np.float32}, name="c")
    squeezed = graph.add_node("Squeeze", ["c:0"], {"squeeze_dims": [0]})
    [y] = graph.add_node("Cast", [squeezed], {"DstT": np.int64}).outputs
    assert run(y).tolist() == [1, 2]
    assert y.dtype == jf.int64
    with refused(graph, "squeeze_dims"):
        graph.add_node("Squeeze", [y], {"squeeze_dims": "first"})
    with refused(graph, "expected a tensor"):
        graph.add_node("Neg", [1.5])


def test_tensors_and_names_stand_for_their_nodes(graph):
    x, y = jf.constant(3, name="x"), jf.negative(1, name="y")
    clone = graph.copy_node("y")
    graph.add_edge(x, 0, clone, 0)
    graph.add_control_edge(y, clone.name)
    assert list(clone.control_inputs) == [y.node]
    graph.remove_node("y")
    assert run(clone.outputs[0]) == -3


def test_static_shapes_follow_a_new_edge(graph):
    negated = jf.negative(jf.ones([2]))
    y = jf.abs(negated)
    graph.remove_edge(negated.node.in_edges[0])
    graph.add_edge(jf.constant([1.0, 2, 3]).node, 0, negated.node, 0)
    assert y.shape == (3,)
    assert run(y + np.ones(3)).tolist() == [2, 3, 4]
