import numpy as np
import pytest

import jitflow as jf
from jitflow import dtypes, protos
from jitflow.errors import UnimplementedError
from jitflow.formats.checkpoint.writing import write_checkpoint
from jitflow.formats.files import parse_text
from jitflow.ops.attrs import FunctionAttr
from tests.support.models import (
    affine_graph,
    applied,
    meta_graph,
    run_once,
    variable_list,
    write_graph_as_model,
    write_saved_model,
)
from tests.support.sketch import Sketch


async def exported_again(folder):
    async with await jf.load_model(folder, jit="off") as model:
        with jf.Graph() as graph:
            inputs = {key: jf.placeholder(tensor.dtype, tensor.shape) for key, tensor in model.inputs.items()}
            outputs = model.apply(**inputs)
    async with jf.Session(graph, jit="off") as session:
        await jf.save_model(session, folder / "again", inputs, outputs)
    return folder / "again"


async def trained(folder):
    """Return the variables that an optimiser takes, which must be the same once the model is exported again."""
    found = []
    for path in (folder, await exported_again(folder)):
        graph, outputs = await applied(path, value=[1.0])
        with graph:
            pairs = jf.train.SGD().compute_gradients(outputs["result"])
        found.append({variable.name.rpartition("/")[2].removesuffix(":0") for _, variable in pairs})
    assert found[0] == found[1]
    return found[0]


@pytest.mark.parametrize("trainable", [(), ("scale",), ("shift",), ("scale", "shift")])
async def test_tensorflow_1_lists_the_trainable_variables(tmp_path, trainable):
    collections = {"variables": variable_list("scale", "shift"), "trainable_variables": variable_list(*trainable)}
    assert await trained(write_saved_model(tmp_path, meta_graph(collection_def=collections))) == set(trainable)


@pytest.mark.parametrize(
    "flag, lists, expected",
    [
        (True, {}, {"scale", "shift"}),
        (False, {}, {"shift"}),
        (True, {"trainable_variables": 4, "non_trainable_variables": 5}, {"shift"}),  # a frozen Keras layer
        (True, {"trainable_variables": 4, "variables": 5}, {"shift"}),
        (True, {"trainable_variables": 4}, {"scale", "shift"}),
    ],
)
async def test_tensorflow_2_keeps_that_in_its_objects(tmp_path, flag, lists, expected):
    def having(**children):
        return {"children": [{"local_name": name, "node_id": index} for name, index in children.items()]}

    keys = ["layer/a.Sb..c/.ATTRIBUTES/VARIABLE_VALUE", "shift/.ATTRIBUTES/VARIABLE_VALUE"]
    variables = [{"variable": {"trainable": flag}}, {"variable": {"trainable": True}}]
    nodes = [having(layer=1, shift=3, **lists), having(**{"a/b.c": 2}), *variables, having(a=3), having(a=2)]
    graph = affine_graph()
    graph["save/names"].attrs["value"] = np.array([key.encode() for key in keys], object)
    write_saved_model(tmp_path, meta_graph(graph, object_graph_def={"nodes": nodes}))
    write_checkpoint(tmp_path / "variables" / "variables", dict.fromkeys(keys, np.float32(1)))
    assert await trained(tmp_path) == expected


FLOAT = 'attr { key: "T" value { type: DT_FLOAT } }'
PAIR = 'attr { key: "T" value { list { type: [DT_FLOAT, DT_FLOAT] } } }'


def function(name, inputs, result, *nodes):
    """Return a function of floats as text. Each node is its name, op, inputs and attrs."""
    arguments = " ".join(f'input_arg {{ name: "{each}" type: DT_FLOAT }}' for each in inputs.split())
    body = " ".join(
        f'node_def {{ name: "{node}" op: "{op}" input: {sources.split()} {attrs} }}'
        for node, op, sources, attrs in nodes
    )
    signature = f'signature {{ name: "{name}" {arguments} output_arg {{ name: "y" type: DT_FLOAT }} }}'
    return f'function {{ {signature} {body} ret {{ key: "y" value: "{result}" }} }}\n'


def override(name):
    return f'attr {{ key: "_gradient_op_type" value {{ s: "{name}" }} }}'


def write_calling_model(folder, library, objects=""):
    graph = Sketch()
    graph.feed("x", ())
    graph.add("y", "PartitionedCall", "x", f=FunctionAttr("F", {}), Tout=(dtypes.float32,))
    fields = {"object_graph_def": parse_text(objects, protos.SavedObjectGraph)} if objects else {}
    return write_graph_as_model(folder, graph, {"x": "x:0"}, {"y": "y:0"}, library, **fields)


async def slope(folder, times=1):
    """Return the gradient at 2.25 of the model applied to its own result `times` over."""
    async with await jf.load_model(folder, jit="off") as model:
        with jf.Graph() as graph:
            x = jf.constant(2.25)
            y = model.apply(x=x)["y"]
            if times > 1:
                y = jf.while_loop(lambda i, _: i < times, lambda i, y: (i + 1, model.apply(x=y)["y"]), (1, y))[1]
            (dx,) = jf.gradients(y, x)
    return await run_once(graph.to_graph_def(), dx.name)


# F rounds. Its custom gradient is dy times the square of x, which only that gradient reads.
CUSTOM = function(
    "F",
    "x",
    "mark:output:0",
    ("round", "Round", "x", FLOAT),
    ("mark", "IdentityN", "round:y:0 x", PAIR + override("CustomGradient-1")),
    ("square", "Square", "x", FLOAT),
) + function("G", "dy unused square", "m:z:0", ("m", "Mul", "dy square", FLOAT))
REGISTERED = 'registered_gradients { gradient_func: "G" registered_op_type: "CustomGradient-1" }'
OBJECTS = """
nodes {} nodes { captured_tensor { name: "square:0" concrete_function: "%s" } }
concrete_functions { key: "G" value { bound_inputs: 1
  output_signature { list_value { values { none_value {} } values { tensor_spec_value {} } } } } }
"""


async def test_a_saved_custom_gradient_is_used(tmp_path):
    write_calling_model(tmp_path, CUSTOM + REGISTERED, OBJECTS % "F")
    assert await slope(tmp_path) == await slope(await exported_again(tmp_path)) == 2.25**2
    assert await slope(tmp_path, times=3) == 2.25**2 * 4 * 4
    async with await jf.load_model(tmp_path, jit="off") as model:
        (dx,) = jf.gradients(model.outputs["y"], model.inputs["x"])
        assert await model.session.run(dx, {"x:0": 3}) == 9


async def test_it_may_read_what_its_function_has_bound(tmp_path):
    """A variable or a constant is one of the last arguments of each function that uses it."""
    objects = OBJECTS.replace('captured_tensor { name: "square:0" concrete_function: "%s" }', "")
    objects += 'concrete_functions { key: "F" value { bound_inputs: 1 } }'
    assert await slope(write_calling_model(tmp_path, CUSTOM + REGISTERED, objects)) == 2.25


@pytest.mark.parametrize("library, objects", [(CUSTOM, ""), (CUSTOM + REGISTERED, OBJECTS % "Elsewhere")])
async def test_one_that_cannot_be_called_is_refused(tmp_path, library, objects):
    write_calling_model(tmp_path, library, objects)
    assert await run_once(*await applied(tmp_path, x=2.25)) == {"y": 2}
    with pytest.raises(UnimplementedError, match="CustomGradient-1"):
        await slope(tmp_path)


async def test_a_gradient_in_the_library_is_used(tmp_path):
    folders = []
    for op in ("Mul", "AddV2"):  # two models whose functions have the same names
        library = function("F", "x", "r:y:0", ("r", "Round", "x", FLOAT))
        library += function("G", "x dy", "m:z:0", ("m", op, "x dy", FLOAT))
        folders.append(
            write_calling_model(tmp_path / op, library + 'gradient { function_name: "F" gradient_func: "G" }')
        )
    assert await slope(folders[0]) == await slope(await exported_again(folders[0])) == 2.25
    assert await slope(folders[0], times=2) == 2.25 * 2
    async with await jf.load_model(folders[0], jit="off") as a, await jf.load_model(folders[1], jit="off") as b:
        with jf.Graph() as graph:
            x = jf.constant(2.25)
            y = a.apply(x=b.apply(x=x)["y"])["y"]
            (dx,) = jf.gradients(y, x)
    assert (y.shape, await run_once(graph, dx)) == ((), 2.25 + 2)


@pytest.mark.parametrize(
    "op, inputs, gradient, expected",
    [
        ("Round", "x", "Identity", 1),
        ("Mul", "x x", "Add", 2),
        ("Square", "x", "Neg", -1),
        ("Relu", "x", "GuidedRelu", None),
        ("Identity", "x", "ClipGradient", None),
        ("Mul", "x x", "Identity", None),
    ],
)
async def test_a_node_may_ask_for_another_gradient(tmp_path, op, inputs, gradient, expected):
    write_calling_model(tmp_path, function("F", "x", "n:out:0", ("n", op, inputs, FLOAT + override(gradient))))
    if expected is None:
        with pytest.raises(UnimplementedError, match=gradient):
            await slope(tmp_path)
    else:
        assert await slope(tmp_path) == expected


async def test_a_loop_variable_that_only_its_gradient_changes(tmp_path):
    loop = 'attr { key: "cond" value { func { name: "Test" } } } attr { key: "body" value { func { name: "Body" } } }'
    library = function("F", "x", "loop:output:0", ("loop", "While", "x x", PAIR + loop))
    arguments = 'input_arg { name: "x" type: DT_FLOAT } input_arg { name: "n" type: DT_FLOAT }'
    library += f"""
    function {{ signature {{ name: "Test" {arguments} output_arg {{ name: "go" type: DT_BOOL }} }}
      node_def {{ name: "t" op: "Equal" input: ["x", "n"] {FLOAT} }} ret {{ key: "go" value: "t:z:0" }} }}
    function {{ signature {{ name: "Body" {arguments}
                            output_arg {{ name: "y" type: DT_FLOAT }} output_arg {{ name: "m" type: DT_FLOAT }} }}
      node_def {{ name: "reverse" op: "Identity" input: "x" {FLOAT} {override("Neg")} }}
      node_def {{ name: "next" op: "Neg" input: "n" {FLOAT} }}
      ret {{ key: "y" value: "reverse:output:0" }} ret {{ key: "m" value: "next:y:0" }} }}
    """
    assert await slope(write_calling_model(tmp_path, library)) == -1
