import json

import numpy as np
import pytest

import jitflow as jf
from jitflow.cli import main
from tests.support.models import affine_graph, meta_graph, write_saved_model
from tests.support.optional import needs_graphlay


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    graph = affine_graph()
    graph.feed("extra")
    graph.add("odd", "Oddity", "y", "extra")
    write_saved_model(tmp_path / "model", meta_graph(graph))
    np.save("x.npy", [1.0, 2.0])
    np.savez("x.npz", value=[1, 2])
    np.savez("unnamed.npz", [1, 2])
    (tmp_path / "X.NPY").write_bytes((tmp_path / "x.npy").read_bytes())
    (tmp_path / "torn.npy").write_bytes((tmp_path / "x.npy").read_bytes().replace(b"}", b"("))
    np.save("pickled.npy", np.array([None]))
    (tmp_path / "x.json").write_text('{"value": [1, 2]}', encoding="utf-8-sig")

    def command(line):
        status = main(line.split() + ["--jit", "off"] * line.startswith("run"))
        printed = capsys.readouterr()
        assert status == bool(printed.err) and printed.err.count("\n") <= 1
        return printed.err or printed.out

    return command


@pytest.mark.parametrize(
    "inputs",
    [
        "value=x.npy",
        "x.npy",
        "x.npz",
        "x=x.npz",
        "x.json",
        "value=x.json",
        "unnamed.npz",
        "X.NPY",
        "x:0=[1,2]",
        "--feed value=[1,2]",
        "-s serving_default x.npy",
    ],
)
def test_every_way_to_give_an_input(command, inputs):
    assert json.loads(command(f"run model {inputs}")) == {"result": [3, 5]}


def test_tensors_by_name_and_results_to_files(command):
    assert json.loads(command("run model scaled=[0.1] --fetch y --fetch read:0")) == {"y": [1.1], "read:0": 2}
    assert command("run model x.npy -o y.npz") == command("run model x.npy -o y.npy") == ""
    with np.load("y.npz") as saved:
        assert saved["result"].tolist() == np.load("y.npy").tolist() == [3, 5]


def test_strings_files_and_examples_into_a_graph_def(command, tmp_path):
    with jf.Graph() as graph:
        jf.identity(jf.placeholder(jf.string, name="text"), name="echo")
    jf.write_graph_def(graph.to_graph_def(), "graph.pb")
    (tmp_path / "note").write_text("é", encoding="utf-8")
    assert json.loads(command("run graph.pb text=@note")) == json.loads(command('run graph.pb "é"')) == {"echo": "é"}
    assert json.loads(command('run graph.pb text=[{"n":1}]')) == {"echo": [jf.encode_example({"n": 1}).decode()]}


def test_plain_text_is_a_string_and_one_string_is_a_batch(command, tmp_path):
    with jf.Graph() as graph:
        jf.identity(jf.placeholder(jf.string, [None], name="texts"), name="echo")
    jf.write_graph_def(graph.to_graph_def(), "graph.pb")
    (tmp_path / "note").write_text("12")
    for given in ("12", "texts=12", "@note", '["12"]'):
        assert json.loads(command(f"run graph.pb {given}")) == {"echo": ["12"]}
    assert "write @note for its bytes" in command("run graph.pb note")


@pytest.mark.parametrize(
    "line, cause",
    [
        ("run nowhere", "no model at nowhere"),
        ("run model", "placeholder 'value'"),
        ("run model value=[1] x:0=[2]", "given twice"),
        ("run model torn.npy", "cannot read torn.npy"),
        ("show model -o nowhere/model.svg", "nowhere/model.svg: No such file"),
        ("run model valeu=[1]", "its inputs are value"),
        ("run model value=[[1]]", "cannot feed 'value'"),
        ("run model value=oops", "a value is JSON"),
        ("run model absent.npy", "absent.npy: No such file"),
        ("run model pickled.npy", "pickled.npy"),
        ("run model x.npy -s other", "it has serving_default"),
        ("run model x.npy -o y.csv", ".npz"),
        ("run model x.npy --trace nowhere/t.json", "no folder nowhere"),
        ("show model -o model.png", ".svg or .html"),
        ("show model -o model.svg --scope other", "scope 'other'"),
    ],
)
def test_an_error_is_one_line_that_names_the_cause(command, line, cause):
    message = command(line)
    assert message.startswith("jitflow: ") and cause in message


def test_show_describes_a_model(command):
    lines = [" ".join(line.split()) for line in command("show model").splitlines()]
    expected = ["tags: serve", "input value float32 [None] x:0", "output result float32 [None] y:0", "scale float32 []"]
    assert set(expected) < set(lines)


def test_show_lists_all_that_a_run_lacks(command):
    lacks = [line for line in command("show model --feed value --fetch odd").splitlines() if "lacks" in line]
    assert len(lacks) == 2 and "Oddity" in lacks[0] and "'extra'" in lacks[1]


def test_show_gives_json(command):
    facts = json.loads(command("show model --json"))
    assert facts["signatures"][0]["inputs"] == {"value": {"dtype": "float32", "shape": [None], "tensor": "x:0"}}
    assert facts["variables"]["scale"] == {"dtype": "float32", "shape": [], "is_saved": True}


@needs_graphlay
def test_show_draws_only_what_the_signature_needs(command, tmp_path):
    assert command("show model -o model.svg") == command("show model -o model.html") == ""
    picture, page = ((tmp_path / f"model.{suffix}").read_text(encoding="utf-8") for suffix in ("svg", "html"))
    assert ">scaled<" in picture and ">result<" in picture and "Oddity" not in picture
    assert picture.removeprefix("<svg ") in page and "Signature serving_default" in page


def test_run_writes_a_trace(command, tmp_path):
    assert json.loads(command("run model x.npy --trace t.json -o y.npy --json")) == {"result": [3, 5]}
    assert "scaled" in [entry["name"] for entry in json.loads((tmp_path / "t.json").read_text())["traceEvents"]]
    command("run model x.npy --trace t.svg")
    assert ">scaled<" in (tmp_path / "t.svg").read_text(encoding="utf-8")


def test_wrong_arguments_are_one_line(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["run"])
    [line] = capsys.readouterr().err.splitlines()
    assert "model" in line and "jitflow run --help" in line


def test_the_cache_gives_json(command, tmp_path, monkeypatch):
    monkeypatch.setenv("JITFLOW_CACHE_DIR", str(tmp_path / "cache"))
    facts = json.loads(command("cache --json"))
    assert (facts["folder"], facts["entries"], facts["bytes"]) == (str(tmp_path / "cache"), 0, 0)
