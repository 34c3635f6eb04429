import pytest

from jitflow.errors import FailedPreconditionError, FallbackWarning, InvalidArgumentError
from jitflow.passes import pipeline
from jitflow.passes.pipeline import Request
from tests.support.sketch import Sketch, graph_def, ops_of

NEGATION = 'node { name: "%s" op: "Neg" input: "%s" attr { key: "T" value { type: DT_FLOAT } } }'


@pytest.fixture
def graph():
    graph = Sketch()
    graph.feed("x")
    graph.add("same", "Identity", "x")
    graph.add("y", "Neg", "same")
    return graph


def test_extending_leaves_the_old_base_as_it_was(graph):
    base = graph.open()
    with pytest.raises(InvalidArgumentError, match="nowhere"):
        base.extended(graph_def(NEGATION % ("z", "y") + NEGATION % ("broken", "nowhere")))
    larger = base.extended(graph_def(NEGATION % ("z", "y")))
    assert "z" not in base.graph and not base.graph["y"].out_edges
    assert ops_of(larger.plan_graph(Request(("x",), ("z",)))) == ["Neg", "Neg"]


def test_an_extension_must_suit_the_graph(graph):
    with pytest.raises(InvalidArgumentError, match="producer"):
        graph.open().extended(graph_def("versions { producer: 7 }"))
    with pytest.raises(FailedPreconditionError, match="static_graph"):
        graph.open(static_graph=True).extended(graph_def(""))


@pytest.mark.parametrize("pruned", [False, True])
def test_users_passes_run_at_their_stages(graph, pruned):
    seen = []

    def watcher(stage):
        return lambda graph: seen.append((stage, bool(graph["y"]._assigned_device))) or graph

    graph.plan("y", feeds="x", place_pruned_graph=pruned, passes={stage: [watcher(stage)] for stage in pipeline.STAGES})
    assert seen == [("pre_placement", False), ("post_placement", True), ("post_pruning", True)]


@pytest.mark.parametrize("stage", pipeline.STAGES)
def test_a_users_pass_changes_the_plan(graph, stage):
    def add_exp(graph):
        graph._replace_uses(graph["same"], graph._port(graph.add("exp", "Exp", "same").name))
        return graph

    plan = graph.plan("y", feeds="x", passes={stage: [add_exp]})
    assert ops_of(plan) == ["Exp", "Neg"]
    assert plan["exp"]._assigned_device == plan["y"]._assigned_device


def breaks_the_graph(graph):
    graph.remove_node(graph["y"].inputs[0].node)
    return graph


def fails_halfway(graph):
    raise KeyError(breaks_the_graph(graph))


@pytest.mark.parametrize("bad_pass", [breaks_the_graph, fails_halfway, lambda graph: "text"])
def test_a_users_pass_that_fails_is_skipped(graph, bad_pass):
    with pytest.warns(FallbackWarning, match=bad_pass.__name__) as caught:
        assert ops_of(graph.plan("y", feeds="x", passes={"post_pruning": [bad_pass]})) == ["Neg"]
    assert len(caught) == 1


def test_an_optimising_pass_that_fails_is_skipped(graph, monkeypatch):
    monkeypatch.setattr(pipeline, "OPTIMISING_PASSES", (fails_halfway, *pipeline.OPTIMISING_PASSES))
    with pytest.warns(FallbackWarning, match="fails_halfway") as caught:
        plan = graph.plan("y", feeds="x")
    assert len(caught) == 1
    assert plan["y"].inputs[0].node.op == "_Arg"


def test_each_pass_is_reported(graph):
    seen = {}
    graph.open().plan_graph(Request(("x",), ("y",)), lambda name, graph: seen.update({name: ops_of(graph)}))
    assert (seen["prune"], seen["remove_identities"]) == (["Identity", "Neg"], ["Neg"])


@pytest.mark.parametrize("options", [{"cpu_devices": 0}, {"passes": {"early": []}}, {"passes": {"post_pruning": [1]}}])
def test_bad_options_are_refused(graph, options):
    with pytest.raises(InvalidArgumentError):
        graph.open(**options)
