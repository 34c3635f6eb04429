import asyncio
import re
import sys
from itertools import combinations
from xml.etree import ElementTree

import pytest

import jitflow as jf
from tests.support.models import affine_graph, meta_graph, write_saved_model
from tests.support.optional import needs_graphlay

pytestmark = needs_graphlay


def boxes(picture):
    """The left, top, right, bottom and colour of each box: a closed one by its first line, an open one by its scope."""
    groups = [each for each in ElementTree.fromstring(picture.svg).iterfind(".//{*}g") if each.findall("{*}title")]
    found = []
    for group in groups:
        rect = group.find("{*}rect").attrib
        x, y, width, height = (float(rect[name]) for name in ("x", "y", "width", "height"))
        label = group.findtext("{*}text") or group.findtext("{*}title").partition(": ")[0]
        found.append((label, (x, y, x + width, y + height, rect["fill"])))
    return found


def arrows(picture):
    """The first lines of the closed boxes at the ends of each, and its colour if it has one of its own."""
    closed_last = boxes(picture)[::-1]

    def box_at(x, y):
        return next(label for label, box in closed_last if is_inside((x + 1, y + 1, x - 1, y - 1), box))

    found = set()
    for path in ElementTree.fromstring(picture.svg).iterfind(".//{*}path"):
        numbers = [int(each) for each in re.findall(r"\d+", path.get("d"))]
        found.add((box_at(*numbers[:2]), box_at(*numbers[-4:-2]), path.get("stroke")))
    return found


def is_inside(a, b):
    return b[0] <= a[0] and b[1] <= a[1] and a[2] <= b[2] and a[3] <= b[3]


def are_apart(a, b):
    return a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]


def text_of(markup):
    return " ".join(ElementTree.fromstring(markup).itertext())


def test_loops_and_scopes_are_nested_boxes_that_never_overlap():
    def inner(x):
        return jf.while_loop(lambda y: y < 9, lambda y: jf.exp(y, name="deep"), [x], 3, name="inner")

    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [], name="x")
        with jf.name_scope("model"):
            jf.while_loop(lambda y: y < 99, inner, [jf.tanh(x, name="first")], name="outer")
    drawn = boxes(graph.picture())
    box = dict(drawn)
    nested = ["deep", "model/outer/inner", "model/outer", "model"]
    assert "inner (loop, 3 at a time)" in text_of(graph.picture().svg)
    assert all(is_inside(box[a], box[b]) for a, b in combinations(nested, 2))
    assert box["x"][3] < box["first"][1] < box["deep"][1]
    assert all(are_apart(a, b) or is_inside(b, a) for (_, a), (_, b) in combinations(drawn, 2))
    assert "x" not in dict(boxes(graph.picture("model/outer")))
    with pytest.raises(jf.errors.NotFoundError, match="'mod'"):
        graph.picture("mod")


@pytest.mark.parametrize("name", ["n{}", "layer{0}/n", "a/" * 100 + "n{}"], ids=["flat", "scopes", "deep"])
def test_a_large_graph_is_collapsed_and_loses_no_node(name):
    with jf.Graph() as graph:
        last = jf.placeholder(jf.float32)._port
    for number in range(3000):
        last = graph.add_node("Neg", [last], name=name.format(number)).outputs[0]._port
    picture = graph.picture()
    lines = [each.text for each in ElementTree.fromstring(picture.svg).iterfind(".//{*}text")]
    assert len(boxes(picture)) < 30
    assert sum(int(line.split()[0]) for line in lines if line.endswith(" nodes")) >= 3000


def test_empty_and_broken_graphs_are_drawn():
    with jf.Graph() as graph:
        assert "no nodes" in graph._repr_svg_()
        graph.add_node("Exit", [jf.placeholder(jf.float32, name="x")._port])
    assert [label for label, _ in boxes(graph.picture())] == ["x", "Exit"]


def test_names_are_escaped():
    with jf.Graph() as graph:
        jf.placeholder(jf.float32).node.name = '<script a="&">\x07'
    assert "<script" not in graph._repr_html_()
    assert '<script a="&">\\x07' in text_of(graph._repr_svg_())


def test_a_plan_has_its_devices_and_fused_regions_in_colour(tmp_path):
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [4, 4])
        y = jf.matmul(x, x, name="near")
        with jf.device("/cpu:1"):
            y = jf.matmul(y, y, name="far")
            y = jf.tanh(y * y, name="both")
        y = jf.identity(y, name="result")
    with jf.Session(graph, cpu_devices=2) as session:
        picture = session.explain(y, [x]).picture()
    box = dict(boxes(picture))
    assert is_inside(box["near"], box["CPU:0"]) and is_inside(box["far"], box["CPU:1"])
    assert len({box[name][4] for name in ("near", "far", "both")}) == 3
    picture.save(tmp_path / "plan.html")
    assert picture.svg.removeprefix("<svg ") in (tmp_path / "plan.html").read_text(encoding="utf-8")


async def test_waits_that_overlap_get_lanes_of_their_own():
    together = asyncio.Barrier(3)

    @jf.op(jf.int32, shape=[])
    async def meet(i):
        await together.wait()
        return i

    with jf.Graph() as graph:
        y = jf.map_fn(meet, jf.range(6), parallel_iterations=3)
    trace = jf.Trace()
    assert "no events" in trace._repr_svg_()
    async with jf.Session(graph, jit="off") as session:
        await session.run(y, trace=trace)
    bars = ElementTree.fromstring(trace._repr_svg_()).iterfind(".//{*}rect")
    lanes = [bar.get("y") for bar in bars if bar.findtext("{*}title", "").startswith("meet")]
    assert (len(lanes), len(set(lanes))) == (6, 3)


def test_a_timeline_leaves_out_a_long_scope_that_all_its_rows_share():
    with jf.Graph() as graph, jf.name_scope("StatefulPartitionedCall/StatefulPartitionedCall"):
        x = jf.placeholder(jf.float32, [])
        y = jf.exp(jf.exp(x, name="forward/step"), name="backward/step")
    with jf.Session(graph, jit="off") as session:
        session.run_sync(y, {x: 0}, trace=(trace := jf.Trace()))
    assert ">…/forward/step<" in trace.picture().svg and ">…/backward/step<" in trace.picture().svg


async def test_a_model_is_a_table_of_its_signatures(tmp_path):
    write_saved_model(tmp_path / "model", meta_graph(affine_graph()))
    async with await jf.load_model(tmp_path / "model", jit="off") as model:
        rows = ElementTree.fromstring(model._repr_html_()).iterfind(".//tr")
    assert [[cell.text for cell in row] for row in rows][1:] == [
        ["input", "value", "float32", "[None]", "x:0"],
        ["output", "result", "float32", "[None]", "y:0"],
    ]


async def test_a_model_is_drawn_from_its_inputs_to_its_outputs_without_its_weights(tmp_path):
    write_saved_model(tmp_path / "model", meta_graph(affine_graph()))
    async with await jf.load_model(tmp_path / "model", jit="off") as model:
        picture = model.picture()
    labels = [label for label, _ in sorted(boxes(picture), key=lambda box: box[1][1])]
    assert (labels[0], labels[-1]) == ("value", "result")
    assert len(arrows(picture)) == len(labels) - 1


def test_arrows_pass_over_identities_and_tell_branches_apart():
    with jf.Graph() as graph:
        x, w = jf.placeholder(jf.float32, [], name="x"), jf.Variable(2.0, name="w")
        scaled = jf.multiply(jf.identity(jf.identity(x)), w, name="scaled")
        chosen = jf.cond(x > 0, lambda: jf.exp(scaled, name="yes"), lambda: jf.tanh(scaled, name="no"))
        jf.identity(chosen, name="result")
    inks = {(source, target): ink for source, target, ink in arrows(graph.picture())}
    assert {("x", "scaled"), ("w", "scaled"), ("Merge", "result")} <= inks.keys()
    assert len({inks["Switch", "yes"], inks["Switch", "no"], inks["x", "scaled"]}) == 3


def test_a_scope_too_wide_to_read_is_collapsed():
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [], name="x")
        with jf.name_scope("heads"):
            jf.add_n([jf.exp(x, name=f"a_long_name_{number}") for number in range(70)])
    assert [label for label, _ in boxes(graph.picture())] == ["x", "heads"]
    assert len(boxes(graph.picture("heads"))) > 2


def test_a_dense_graph_is_drawn_with_a_bounded_number_of_arrows():
    with jf.Graph() as graph:
        tensors = [jf.placeholder(jf.float32, [])]
        for _ in range(30):
            tensors.append(jf.add_n([*tensors, tensors[0]]))
    assert 10 < len(arrows(graph.picture())) < 100


def test_without_the_layout_library_a_graph_is_a_list_that_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "graphlay", None)
    with jf.Graph() as graph, jf.name_scope("layer"):
        jf.tanh(jf.placeholder(jf.float32, [3], name="x"), name="y")
    lines = [each.text for each in ElementTree.fromstring(graph._repr_svg_())]
    assert "pip install graphlay" in lines[1]
    assert lines[2:] == ["layer", "x: Placeholder float32[3]", "y: Tanh float32[3]"]
