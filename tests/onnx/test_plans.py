"""What ONNX graphs become in a fused plan."""

from collections import Counter

import numpy as np
import pytest

import jitflow as jf
from jitflow.fusion.pipeline import fused_graph
from jitflow.graph.feed_sizes import sizes_like
from tests.support.onnx_models import assert_same, floats, parsed, reference, saved


async def fused_ops(path, *shapes):
    """Return how many nodes of each op the plan for feeds of such shapes has."""
    async with await jf.load_model(path, jit="off") as model:
        sizes = sizes_like([x.shape for x in model.inputs.values()], shapes)
        graph = fused_graph(model.signatures["serving_default"]._plan.graph, sizes, {})
        return Counter(node.op for node in graph.nodes)


LINES = """g (float[n, 3, t] x) => (float[n, 2, u] y) {
    a = Conv <pads = [1, 1]> (x, first, bias)
    b = LeakyRelu (a)
    c = Conv <pads = [2, 2], dilations = [2]> (b, second)
    d = Add (c, b)
    y = ConvTranspose <strides = [2], pads = [1, 1]> (d, third)
}"""
FILTERS = {"first": floats(4, 3, 3), "bias": floats(4), "second": floats(4, 4, 3), "third": floats(4, 2, 4)}


async def test_convolutions_along_a_line_get_their_epilogues_and_no_transposes_between(tmp_path):
    ops = await fused_ops(saved(tmp_path, LINES, **FILTERS), (2, 3, 9))
    assert ops["Transpose"] <= 2 and ops["_EpilogueConv2D"] == 2 and not ops["LeakyRelu"] + ops["AddV2"]


async def test_compiled_code_agrees_with_the_reference(tmp_path):
    feeds = {"x": floats(2, 3, 9)}
    async with await jf.load_model(saved(tmp_path, LINES, **FILTERS), jit="fused") as model:
        assert_same((await model(**feeds)).values(), reference(parsed(LINES, **FILTERS), feeds), 1e-4)


async def test_a_resize_to_computed_sizes_leaves_the_batch_and_channels_alone(tmp_path):
    text = """g (float[n, c, h, w] x) => (float[n, c, 5, 7] y) {
        outer = Shape <end = 2> (x)
        sizes = Concat <axis = 0> (outer, inner)
        y = Resize <mode = "linear"> (x, "", "", sizes)
    }"""
    assert (await fused_ops(saved(tmp_path, text, inner=np.int64([5, 7])), (2, 3, 4, 6)))["ResizeBilinear"] == 1


async def test_a_deferred_node_is_expanded_once_its_rank_is_known(tmp_path):
    path = saved(tmp_path, "g (float[] x) => (float[] y) { y = MatMul (x, w) }", w=floats(4, 3))
    async with await jf.load_model(path, jit="off") as model:
        plan = model.signatures["serving_default"]._plan.graph
        assert "_OnnxNode" in {node.op for node in plan.nodes}
        fused = fused_graph(plan, [(2, 4)], {})
        assert {node.op for node in fused.nodes} == {"_Arg", "Const", "MatMul", "_Retval"}


@pytest.mark.parametrize(
    ("operator", "shape", "weights", "axis"),
    [("MatMul", (2, 5, 8), (8, 70), 1), ("Gemm", (5, 8), (8, 70), 1), ("Conv", (2, 8, 3, 3), (70, 8, 1, 1), 0)],
)
async def test_a_product_of_dequantised_tensors_is_computed_from_their_bytes(tmp_path, operator, shape, weights, axis):
    rng = np.random.default_rng(0)
    text = f"""g (uint8{list(shape)} x) => (float[{",".join("?" * len(shape))}] y) {{
        a = DequantizeLinear(x, scale, zero)
        b = DequantizeLinear<axis={axis}>(w, scales)
        y = {operator}(a, b)
    }}"""
    constants = {"scale": np.float32(0.1), "zero": np.uint8(100), "scales": rng.random(70, np.float32)}
    constants["w"], feeds = rng.integers(-128, 128, weights, np.int8), {"x": rng.integers(0, 256, shape, np.uint8)}
    path = saved(tmp_path, text, 21, **constants)
    assert (await fused_ops(path, shape))["_ByteMatMul"] == 1
    async with await jf.load_model(path) as model:
        (signature,) = model.signatures.values()
        await signature.warm_up(**feeds)
        (got,) = (await model(**feeds)).values()
    np.testing.assert_allclose(got, reference(parsed(text, 21, **constants), feeds)[0], atol=0.01, rtol=1e-5)
