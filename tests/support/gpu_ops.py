"""One node for each way through the GPU's launchers, and graphs that use every elementwise op and update rule."""

import numpy as np

import jitflow as jf
from jitflow.ops.maths.elementwise import ElementwiseDef
from jitflow.ops.registry import all_ops
from jitflow.ops.state.update_rules import RULES

GPU = "/device:GPU:0"

_random = np.random.default_rng(0)


def floats(*shape, dtype=np.float32):
    return _random.normal(size=shape).astype(dtype)


def ints(*items):
    return np.array(items, np.int32)


def _window(**attrs):
    return {"strides": (1, 2, 1, 1), "padding": "SAME", **attrs}


_POOL = _window(ksize=(1, 3, 2, 1))
_TIES = np.round(floats(2, 4, 3, 2))
_SPECIAL = np.array([[1, np.nan, 3, 3], [-np.inf, -np.inf, np.nan, -np.inf]], np.float32)
_EXPLICIT = _window(padding="EXPLICIT", explicit_paddings=(0, 0, 2, 1, 0, 1, 0, 0), dilations=(1, 1, 2, 1))

NODES = [
    ("AddV2", [floats(2, 1, 3), floats(4, 1)], {}),
    ("AddV2", [floats(0, 3), floats(1)], {}),
    ("Mul", [floats(), floats(3)], {}),
    ("Mul", [np.arange(70, dtype=np.int32) << 24, np.arange(70, dtype=np.int32)], {}),
    ("BiasAdd", [floats(2, 3, 2), floats(3)], {"data_format": "NCHW"}),
    ("Select", [np.array([True, False]), floats(2, 3), floats(2, 3)], {}),
    ("Cast", [np.array([np.nan, -2.7, 3e10, 200.5], np.float32)], {"DstT": jf.uint8}),
    ("Reshape", [floats(2, 3), ints(-1, 2)], {}),
    ("ExpandDims", [floats(2), np.int32(-1)], {}),
    ("Squeeze", [floats(1, 2)], {}),
    ("StridedSlice", [floats(4, 5), ints(-1, 1), ints(0, 5), ints(-2, 2)], {}),
    ("StridedSlice", [floats(4), ints(2), ints(3), ints(1)], {"shrink_axis_mask": 1}),
    ("Slice", [floats(4, 3), ints(0, 0), ints(2, -1)], {}),
    ("Slice", [floats(4, 3), ints(4, 1), ints(0, 2)], {}),
    ("Split", [np.int32(-1), floats(2, 4)], {"num_split": 2}),
    ("SplitV", [floats(5, 2), ints(1, 0, -1), np.int32(0)], {"num_split": 3}),
    ("Unpack", [floats(2, 3)], {"num": 3, "axis": 1}),
    ("Transpose", [floats(2, 3, 4), ints(2, 0, 1)], {}),
    ("Transpose", [floats(), ints()], {}),
    ("ReverseV2", [floats(2, 3), ints(1)], {}),
    ("BroadcastTo", [floats(3, 1), ints(2, 3, 2)], {}),
    ("Tile", [floats(2, 1), ints(2, 3)], {}),
    ("Fill", [ints(2, 2), floats()], {}),
    ("ZerosLike", [floats(3)], {}),
    ("OnesLike", [floats(3)], {}),
    ("ConcatV2", [floats(2, 1), floats(2, 0), floats(2, 3), np.int32(-1)], {}),
    ("Pack", [floats(2, 3), floats(2, 3)], {"axis": -2}),
    ("Pack", [floats(), floats()], {}),
    ("Pad", [floats(2, 2), np.array([[1, 0], [2, 1]], np.int32)], {}),
    ("Gather", [floats(4, 2), ints(3, 0, 3)], {}),
    ("GatherV2", [floats(2, 3, 2), ints(2, 0).reshape(2, 1), np.int32(-2)], {}),
    ("Sum", [floats(3, 70), ints(1)], {}),
    ("Sum", [floats(2, 3, 4), ints(0, 2)], {"keep_dims": True}),
    ("Sum", [floats(0, 2), ints(0)], {}),
    ("Sum", [floats(2), ints()], {}),
    ("Mean", [floats(40, 2), np.int32(0)], {}),
    ("Prod", [floats(2, 3, 2), ints(1)], {}),
    ("Max", [_SPECIAL, ints(0)], {}),
    ("Min", [floats(2, 3), ints(0, 1)], {}),
    ("All", [floats(2, 40) > -2, ints(1)], {}),
    ("Any", [floats(2, 40) > 2, ints(1)], {}),
    ("BiasAddGrad", [floats(2, 2, 3)], {}),
    ("ArgMax", [_SPECIAL, np.int32(1)], {}),
    ("ArgMin", [floats(3, 2), np.int32(-2)], {}),
    ("Softmax", [floats(2, 3) * 100], {}),
    ("LogSoftmax", [floats(2, 1, 3)], {}),
    ("SoftmaxCrossEntropyWithLogits", [floats(1, 3), floats(2, 3)], {}),
    ("SparseSoftmaxCrossEntropyWithLogits", [floats(2, 3), ints(2, 0)], {}),
    ("MatMul", [floats(3, 5), floats(5, 2)], {}),
    ("MatMul", [floats(2, 3, dtype=float), floats(1, 2, dtype=float)], {"transpose_a": True, "transpose_b": True}),
    ("MatMul", [floats(2, 0), floats(0, 1)], {}),
    ("BatchMatMulV2", [floats(2, 1, 1, 3), floats(2, 2, 3)], {"adj_y": True}),
    ("BatchMatMulV2", [floats(2, 3, 2), floats(3, 1)], {"adj_x": True}),
    ("Conv2D", [floats(2, 4, 3, 4), floats(3, 2, 2, 4)], _window()),
    ("Conv2D", [floats(1, 3, 4, 2), floats(2, 2, 2, 1)], _EXPLICIT),
    ("Conv2DBackpropInput", [ints(2, 4, 3, 4), floats(3, 2, 2, 4), floats(2, 2, 3, 4)], _window()),
    ("Conv2DBackpropInput", [ints(1, 3, 4, 2), floats(2, 2, 2, 1), floats(1, 3, 3, 1)], _EXPLICIT),
    ("Conv2DBackpropFilter", [floats(2, 4, 3, 4), ints(3, 2, 2, 4), floats(2, 2, 3, 4)], _window()),
    ("DepthwiseConv2dNative", [floats(1, 3, 3, 2), floats(2, 2, 2, 2)], _window()),
    ("DepthwiseConv2dNativeBackpropInput", [ints(1, 3, 3, 2), floats(2, 2, 2, 2), floats(1, 2, 3, 4)], _window()),
    ("DepthwiseConv2dNativeBackpropFilter", [floats(1, 3, 3, 2), ints(2, 2, 2, 2), floats(1, 2, 3, 4)], _window()),
    ("MaxPool", [_TIES], _POOL),
    ("MaxPoolGrad", [_TIES, floats(2, 2, 3, 2), floats(2, 2, 3, 2)], _POOL),
    ("AvgPool", [_TIES], _POOL),
    ("AvgPoolGrad", [ints(2, 4, 3, 2), floats(2, 2, 3, 2)], _POOL),
]


def fed(values, feeds):
    """Placeholders, so that nothing is folded. They are entered in `feeds`."""
    tensors = [jf.placeholder(jf.as_dtype(value.dtype), value.shape) for value in values]
    feeds.update(zip([tensor.name for tensor in tensors], values, strict=True))
    return tensors


def one_node(op, values, attrs, device=GPU):
    """A graph, its fetches and its feeds."""
    feeds = {}
    with jf.Graph() as graph:
        node = graph.add_node(op, fed(values, feeds), attrs, name="node", device=device)
    return graph, [output.name for output in node.outputs], feeds


def elementwise_nodes(dtype):
    """The op, operands and attrs of a node of each elementwise op that takes this type and has machine code."""
    if dtype.is_floating:
        edges = [0, -0.0, 0.5, -2.5, 1, 7, 100, np.inf, -np.inf, np.nan]
    else:
        edges = [0, 1, 3, 40, np.iinfo(dtype.dtype).min, np.iinfo(dtype.dtype).max]
    x = np.resize(np.array(edges, dtype.dtype), 66 if dtype.is_integer else len(edges))
    for name, definition in sorted(all_ops().items()):
        if isinstance(definition, ElementwiseDef) and definition.native and name.isalnum() and "Bias" not in name:
            limit = definition.signature.limits.get("T")
            if limit and dtype in limit.allowed and not any(arg.is_list for arg in definition.signature.inputs):
                types = [dtype] * len(definition.signature.inputs)
                operands = [np.roll(x, 3 * place) for place in range(len(types))]
                if name not in ("Complex", "Real", "Imag"):
                    yield name, operands, {}


def update(rule_name, device=GPU):
    """A graph that applies an optimiser's rule, with its variables' new values as fetches, and its feeds."""
    rule, feeds, random = RULES[rule_name], {}, np.random.default_rng(1)
    with jf.Graph() as graph, jf.device(device):
        variables = [jf.Variable(np.float32([2, 3, 4]) / (1 + 4 * (place == 1))) for place in range(rule.variables)]
        others = [np.float32(random.uniform(0.1, 0.9)) for _ in rule.inputs]
        others[rule.gradient] = np.float32([0.1, -0.2, 0.3])
        others = [np.int64(3) if name == "global_step" else x for name, x in zip(rule.inputs, others, strict=True)]
        inputs = [variable.handle for variable in variables] + fed(others[rule.variables :], feeds)
        step = graph.add_node(f"ResourceApply{rule_name}", inputs, name="node", device=device)
        with jf.control_dependencies([step]):
            return graph, [variable.read_value().name for variable in variables], feeds
