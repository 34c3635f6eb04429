import jitflow as jf
from jitflow.fusion.pipeline import fused_graph
from jitflow.graph.inference import static_of
from jitflow.graph.node import Port
from jitflow.passes.pipeline import BaseGraph, Options, Request


def fused_gradient(body):
    with jf.Graph() as graph:
        x, n = jf.placeholder(jf.float32, [None, None], "x"), jf.placeholder(jf.int32, [], "n")
        y = jf.while_loop(lambda i, _: i < n, lambda i, h: (i + 1, body(h, x)), (0, x))[1]
        (gradient,) = jf.gradients(y, x)
    plan = BaseGraph.open(graph, Options()).plan_graph(Request(("x:0", "n:0"), (gradient.name,)))
    fused = fused_graph(plan, [(3, 2), ()], {})
    assert not any(node.op == "Enter" for node in fused.nodes)
    return fused


def members_of(fused):
    return [member for node in fused.nodes if node.op == "_Loop" for member in node.attrs["loop"].members]


def popped_shapes(fused):
    pops = [node for node in members_of(fused) if node.op == "TensorListPopBack"]
    return {static_of(Port(node, 1)).shape for node in pops if node._output_types[1] is jf.float32}


def test_the_backward_loop_learns_the_shapes_that_are_fed():
    fused = fused_gradient(lambda h, x: jf.tanh(h * x))
    assert popped_shapes(fused) == {(3, 2)}
    assert "BroadcastGradientArgs" not in {node.op for node in members_of(fused)}


def test_a_tensorflow_1_stack_gives_its_shape():
    with jf.Graph() as graph:
        stack = jf.raw_ops.StackV2(max_size=-1, elem_type=jf.float32)
        with jf.control_dependencies(
            [jf.raw_ops.StackPushV2(handle=stack, elem=jf.placeholder(jf.float32, None, "x"))]
        ):
            y = jf.tanh(jf.raw_ops.StackPopV2(handle=stack, elem_type=jf.float32))
    plan = BaseGraph.open(graph, Options()).plan_graph(Request(("x:0",), (y.name,)))
    fused = fused_graph(plan, [(3, 2)], {})
    (result,) = (node for node in fused.nodes if node.op == "_Retval")
    assert static_of(result.inputs[0]).shape == (3, 2)


def test_a_size_that_changes_stays_unknown():
    assert popped_shapes(fused_gradient(lambda h, x: jf.tanh(jf.concat([h, x], 0)))) == {(None, 2)}
