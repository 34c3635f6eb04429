"""Small ONNX models, written in ONNX's own text format or as single nodes."""

import numpy as np
import onnx
from onnx import helper, numpy_helper, parser
from onnx.reference import ReferenceEvaluator

_RANDOM = np.random.default_rng(0)


def floats(*shape):
    return _RANDOM.standard_normal(shape).astype(np.float32)


def parsed(text, opset=18, **weights):
    """Return the model of a graph, and of any functions after it. `weights` become initializers."""
    opsets = f'["" : {opset}, "com.microsoft" : 1, "custom" : 1]'
    model = parser.parse_model(f"<ir_version: 9, opset_import: {opsets}>\n{text}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


def saved(folder, text, opset=18, **weights):
    onnx.save(parsed(text, opset, **weights), folder / "model.onnx")
    return folder / "model.onnx"


def one_node(operator, inputs, *, opset=18, outputs=1, fed=1, ranked=True, **attrs):
    """Return a model and its feeds. The first `fed` inputs have unknown sizes, and the others are constants."""
    domain, _, op_type = operator.rpartition(".")
    arrays = {f"x{slot}": np.asarray(x) for slot, x in enumerate(inputs) if x is not None}
    names = [f"x{slot}" * (x is not None) for slot, x in enumerate(inputs)]
    node = helper.make_node(op_type, names, [f"y{slot}" for slot in range(outputs)], domain=domain, **attrs)
    feeds = {name: arrays[name] for name in names[:fed] if name}
    declared = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim if ranked else None
        )
        for name, x in feeds.items()
    ]
    constants = [numpy_helper.from_array(x, name) for name, x in arrays.items() if name not in feeds]
    graph = helper.make_graph(
        [node], "g", declared, list(map(helper.make_empty_tensor_value_info, node.output)), constants
    )
    opsets = [
        helper.make_opsetid("", opset),
        helper.make_opsetid("com.microsoft", 1),
        helper.make_opsetid("ai.onnx.ml", 3),
    ]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def reference(model, feeds):
    return ReferenceEvaluator(model).run(None, feeds)


def assert_same(got, expected, tolerance=2e-5):
    for actual, wanted in zip(got, expected, strict=True):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(actual, wanted, tolerance, tolerance, strict=True)
        else:
            np.testing.assert_array_equal(actual, wanted, strict=True)
