import codecs
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from jitflow import dtypes, protos
from jitflow.errors import DataLossError, InvalidArgumentError, NotFoundError
from jitflow.formats.graph_def import add_graph_def, read_graph_def, to_graph_def, write_graph_def
from jitflow.graph.spec import attr_key
from jitflow.graph.validation import validate
from jitflow.ops.attrs import FunctionAttr, ShapeAttr
from tests.support.sketch import Sketch, graph_def

FLOAT = 'attr { key: "T" value { type: DT_FLOAT } }'
X = """node { name: "x" op: "Placeholder"
  attr { key: "dtype" value { type: DT_FLOAT } } attr { key: "shape" value { shape {} } } }
"""
TEXT = X + f'node {{ name: "y" op: "Neg" input: "x" {FLOAT} }}\nversions {{ producer: 30 }}\n'
LIBRARY = """library { function {
  signature { name: "F" input_arg { name: "a" type_attr: "T" } output_arg { name: "b" type: DT_FLOAT }
              attr { name: "T" type: "type" default_value { type: DT_FLOAT } } }
  node_def { name: "n" op: "%s" input: "a" attr { key: "T" value { placeholder: "T" } } }
  ret { key: "b" value: "n:y:0" } } }"""


def imported(text, **options):
    graph = Sketch()
    add_graph_def(graph, graph_def(text), **options)
    return graph


def constant(dtype, sizes, values):
    shape = " ".join(f"dim {{ size: {size} }}" for size in sizes)
    return f"""node {{ name: "c" op: "Const" attr {{ key: "dtype" value {{ type: {dtype} }} }}
        attr {{ key: "value" value {{ tensor {{ dtype: {dtype} tensor_shape {{ {shape} }} {values} }} }} }} }}"""


def test_the_descriptor_set_matches_the_proto_files(tmp_path):
    pytest.importorskip("grpc_tools")
    script = Path(__file__).parents[2] / "tools" / "compile_protos.py"
    subprocess.run([sys.executable, script, tmp_path / "fresh"], check=True)
    assert (tmp_path / "fresh").read_bytes() == protos.DESCRIPTOR_SET.read_bytes()


@pytest.mark.parametrize(
    "content",
    [
        graph_def(TEXT).SerializeToString(),
        codecs.BOM_UTF8 + TEXT.replace("\n", "\r\n").encode(),
        TEXT.encode("utf-16"),
        b"# caf\xe9\nnovelty { a: [1, 2] b { c: 'd' } }\n" + TEXT.encode(),
    ],
    ids=["binary", "BOM and CRLF", "UTF-16", "unknown fields"],
)
def test_reading_goes_by_content(tmp_path, content):
    (tmp_path / "graph.bin").write_bytes(content)
    assert read_graph_def(tmp_path / "graph.bin") == graph_def(TEXT)


@pytest.mark.parametrize("name, start", [("a.pbtxt", b"node {"), ("a.pb", b"\n")])
def test_writing_goes_by_name(tmp_path, name, start):
    write_graph_def(graph_def(TEXT), tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)
    assert read_graph_def(tmp_path / name) == graph_def(TEXT)


def test_a_corrupt_file_is_named(tmp_path):
    for content in (graph_def(TEXT).SerializeToString()[:20], TEXT[:50].encode(), b"hello: 1", b"a { " * 5000):
        (tmp_path / "bad.pb").write_bytes(content)
        with pytest.raises(DataLossError, match=r"bad\.pb"):
            read_graph_def(tmp_path / "bad.pb")


def test_other_files_are_explained(tmp_path):
    with pytest.raises(NotFoundError, match="absent"):
        read_graph_def(tmp_path / "absent")
    meta = protos.MetaGraphDef(meta_info_def={"tags": ["serve"]}, graph_def=graph_def(TEXT))
    for message in (meta, protos.SavedModel(saved_model_schema_version=1, meta_graphs=[meta])):
        for content in (message.SerializeToString(), str(message).encode()):
            (tmp_path / "model").write_bytes(content)
            with pytest.raises(InvalidArgumentError, match=rf"{type(message).__name__}.*load_model"):
                read_graph_def(tmp_path / "model")


@pytest.mark.parametrize(
    "dtype, values, expected",
    [
        ("DT_FLOAT", "float_val: [1, 2]", [1, 2, 2]),
        ("DT_INT64", "", [0, 0, 0]),
        ("DT_INT8", "int_val: -3", [-3, -3, -3]),
        ("DT_HALF", "half_val: 15360", [1, 1, 1]),
        ("DT_BFLOAT16", "half_val: 16384", [2, 2, 2]),
        ("DT_COMPLEX64", "scomplex_val: [1, 2]", [1 + 2j] * 3),
        ("DT_BOOL", r'tensor_content: "\0\1\7"', [False, True, True]),
        ("DT_STRING", r'string_val: ["a", "b\0"]', [b"a", b"b\0", b"b\0"]),
        ("DT_STRING", r'tensor_content: "\1\0\2abc"', [b"a", b"", b"bc"]),
        ("DT_STRING", "", [b""] * 3),
    ],
)
def test_every_encoding_of_a_constant(dtype, values, expected):
    graph = imported(constant(dtype, [3], values))
    value = graph["c"].attrs["value"]
    assert value.tolist() == expected and not value.flags.writeable


@pytest.mark.parametrize(
    "sizes, values",
    [([2], 'tensor_content: "1234"'), ([1 << 40], "float_val: 1"), ([0, 1 << 62, 8], ""), ([-1], ""), ([1] * 65, "")],
)
def test_an_impossible_constant_is_refused_unallocated(sizes, values):
    with pytest.raises(InvalidArgumentError, match="'c'"):
        imported(constant("DT_FLOAT", sizes, values))


def test_filled_constants_are_limited_in_total(monkeypatch):
    monkeypatch.setattr("jitflow.protos.tensors.MOST_FILLED_BYTES", 1000)
    one = constant("DT_FLOAT", [200], "float_val: 1")
    with pytest.raises(InvalidArgumentError, match=r"'d'.*limit"):
        imported(one + one.replace('"c"', '"d"'))


def test_a_constant_must_be_of_its_declared_dtype():
    with pytest.raises(InvalidArgumentError, match=r"'c'.*float64"):
        validate(imported(constant("DT_FLOAT", [], "").replace("type: DT_FLOAT }", "type: DT_DOUBLE }")))


def test_a_constant_of_an_unsupported_dtype_opens_and_exports():
    text = constant("DT_QINT8", [2], "int_val: [1, 2]")
    validate(graph := imported(text))
    assert to_graph_def(graph).node == graph_def(text).node


def test_attrs_survive_export_and_import():
    scalars = [1, 0.5, True, "\udcff", dtypes.int8, ShapeAttr((None, 0)), ShapeAttr(None), FunctionAttr("f", {"n": 1})]
    scalars += [np.arange(6.0).reshape(2, 3), np.array([b"\0"], object)]
    attrs = {f"a{index}": value for index, value in enumerate([*scalars, *((item, item) for item in scalars), ()])}
    graph, copy = Sketch(), Sketch()
    graph.add("n", "Unheard", **attrs)
    add_graph_def(copy, protos.GraphDef.FromString(to_graph_def(graph).SerializeToString()))
    assert attr_key(copy["n"].attrs) == attr_key(attrs)


@pytest.mark.parametrize(
    "node, problem",
    [
        (f'name: "bad" op: "Neg" input: "nowhere" {FLOAT}', "nowhere"),
        (f'name: "bad" op: "Neg" input: "^x" input: "x" {FLOAT}', "come last"),
        (f'name: "bad" op: "Neg" input: "^x" {FLOAT}', "takes 1 inputs"),
        (f'name: "bad" op: "Neg" input: "x" input: "x" {FLOAT}', "no input 1"),
        (f'name: "bad" op: "Neg" input: "x:1" {FLOAT}', "x:1"),
        (f'name: "bad" op: "Neg" input: "bad" {FLOAT}', "depends on itself"),
        ('name: "bad" op: "Neg" input: "x" attr { key: "T" value { type: DT_INT32 } }', "must be int32"),
        ('name: "bad" op: "Neg" input: "x"', "'T' is missing"),
        ('name: "bad"', "no op type"),
        ('name: "_bad" op: "NoOp"', "start with _"),
        ('name: "y" op: "NoOp"', "already has"),
    ],
)
def test_a_bad_node_leaves_the_graph_as_it_was(node, problem):
    graph = imported(TEXT)
    more = f'node {{ name: "ok" op: "NoOp" input: "^y" }} node {{ {node} }}' + LIBRARY % "Neg"
    with pytest.raises(InvalidArgumentError, match=problem):
        add_graph_def(graph, graph_def(more))
    assert to_graph_def(graph) == to_graph_def(imported(TEXT))
    assert not graph["y"].out_edges


def test_versions():
    assert [graph["x"].attrs["shape"].dims for graph in map(imported, [TEXT, X])] == [(), None]
    with pytest.raises(InvalidArgumentError, match="99999"):
        imported("versions { min_consumer: 99999 }")


def test_libraries_are_merged_and_exported():
    graph = imported(LIBRARY % "Neg")
    add_graph_def(graph, graph_def(LIBRARY % "Neg"))
    assert to_graph_def(graph).library == graph_def(LIBRARY % "Neg").library
    with pytest.raises(InvalidArgumentError, match="'F'"):
        add_graph_def(graph, graph_def(LIBRARY % "Exp"))


def test_a_prefix_keeps_state_loops_and_functions_apart():
    source = imported(LIBRARY % "Neg")
    source.variable("v", shared_name="shared")
    source.add("enter", "Enter", "v", frame_name="loop", _class=("loc:@v",), _f=FunctionAttr("F"))
    graph = imported(LIBRARY % "Exp")
    add_graph_def(graph, to_graph_def(source), prefix="one")
    attrs = graph["one/enter"].attrs
    assert (graph["one/v"].attrs["shared_name"], attrs["frame_name"]) == ("one/shared", "one/loop")
    assert attrs["_class"] == ("loc:@one/v",)
    assert graph._library.function(attrs["_f"].name).nodes[0].op == "Neg"


def test_input_map():
    graph = Sketch()
    graph.const("mine", 1.0)
    add_graph_def(graph, graph_def(TEXT), "in", {"x:0": graph._port("mine")})
    assert graph["in/y"].inputs == [graph._port("mine")]
    with pytest.raises(InvalidArgumentError, match="ghost"):
        add_graph_def(graph, graph_def(TEXT), "again", {"ghost": graph._port("mine")})


@pytest.mark.parametrize("op, attrs", [("IdentityN", {"T": 1}), ("AddN", {"N": "one"})])
def test_a_list_attr_of_the_wrong_kind_is_refused(op, attrs):
    with pytest.raises(InvalidArgumentError, match=r"'bad'.*kind"):
        imported(TEXT).add("bad", op, "x", **attrs)
