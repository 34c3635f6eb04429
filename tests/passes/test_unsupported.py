"""A dtype or an attr value that a kernel lacks fails only the runs that need its node."""

import numpy as np
import pytest

import jitflow as jf
from jitflow.passes.pipeline import BaseGraph, Options
from jitflow.passes.prune import Request
from jitflow.passes.unsupported import describe_unsupported
from tests.support.building import refused
from tests.support.sketch import graph_def

_NODES = """
node { name: "one" op: "Const" attr { key: "dtype" value { type: DT_INT32 } }
       attr { key: "value" value { tensor { dtype: DT_INT32 int_val: 1 } } } }
node { name: "odd" op: "Sigmoid" input: "one" attr { key: "T" value { type: DT_INT32 } } }
node { name: "after" op: "Neg" input: "odd" attr { key: "T" value { type: DT_INT32 } } }
node { name: "call" op: "f" input: "one" }
library { function {
  signature { name: "f" input_arg { name: "x" type: DT_INT32 }
              output_arg { name: "bad" type: DT_INT32 } output_arg { name: "good" type: DT_INT32 } }
  node_def { name: "s" op: "Sigmoid" input: "x" attr { key: "T" value { type: DT_INT32 } } }
  ret { key: "bad" value: "s:y:0" } ret { key: "good" value: "x" }
} }
"""


def test_only_the_runs_that_need_the_node_fail():
    with jf.Session(graph_def(_NODES), jit="off") as session:
        assert session.run_sync(["one:0", "call:1"]) == [1, 1]
        assert session.run_sync("after:0", {"odd:0": 4}) == -4
        for name in ("after:0", "call:0"):
            with pytest.raises(jf.errors.UnimplementedError, match="lacks Sigmoid with T=int32, for"):
                session.run_sync(name)


def test_a_supplied_function_stands_for_the_node():
    with jf.Session(graph_def(_NODES), jit="off", ops={"Sigmoid": lambda x: x + 2}) as session:
        assert session.run_sync("after:0") == -3


def test_the_builder_imports_such_a_node_but_does_not_make_one():
    with jf.Graph() as graph:
        jf.import_graph_def(graph_def(_NODES))
        with refused(graph, "attr 'T' cannot be int32; it may be .*float32"):
            jf.raw_ops.Sigmoid(x=graph["one:0"])


def test_a_description_lists_dtypes_and_attr_values():
    with jf.Graph() as graph:
        jf.import_graph_def(graph_def(_NODES))
        jf.raw_ops.DepthToSpace(input=np.zeros((1, 1, 1, 4)), block_size=2, name="spread")
    graph["spread"].attrs["data_format"] = "NCHW_VECT_C"
    needed = BaseGraph.open(graph.copy(), Options()).needed_graph(Request((), ("after:0", "spread:0")))
    dtype, attr = describe_unsupported(needed)
    assert dtype == "Sigmoid with T=int32, for 'odd'"
    assert "NCHW_VECT_C" in attr
    assert attr.endswith("for 'spread'")
