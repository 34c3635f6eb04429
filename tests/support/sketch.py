"""Small graphs written node by node, with inputs by name as in a GraphDef."""

import numpy as np

from jitflow import dtypes
from jitflow.formats.files import parse_text
from jitflow.graph.graph import DataflowGraph
from jitflow.ops.attrs import ShapeAttr
from jitflow.passes.pipeline import BaseGraph, Options, Request
from jitflow.protos import GraphDef


class Sketch(DataflowGraph):
    def add(self, name, op, *inputs, device="", **attrs):
        data = [self._port(text) for text in inputs if not text.startswith("^")]
        controls = [self._node(text[1:]) for text in inputs if text.startswith("^")]
        return self.add_node(op, data, attrs, name=name, control_inputs=controls, device=device)

    def feed(self, name, shape=None, dtype=dtypes.float32, **more):
        return self.add(name, "Placeholder", dtype=dtype, shape=ShapeAttr(shape), **more)

    def const(self, name, value, *controls, dtype=None, **more):
        dtype = dtype or {"f": dtypes.float32, "i": dtypes.int32, "b": dtypes.bool_}[np.asarray(value).dtype.kind]
        return self.add(name, "Const", *controls, value=np.array(value, dtype), dtype=dtype, **more)

    def variable(self, name, shape=(), **more):
        return self.add(name, "VariableV2", dtype=dtypes.float32, shape=ShapeAttr(shape), **more)

    def loop(self, name, start, predicate, body, frame=None, **enter_attrs):
        """A loop of one variable. `body` adds nodes that read NAME/value, and returns the next value's name."""
        frame = frame or name
        self.add(f"{name}/enter", "Enter", start, frame_name=frame, **enter_attrs)
        self.add(f"{name}/go", "Enter", predicate, frame_name=frame, is_constant=True, **enter_attrs)
        merge = self.add(f"{name}/merge", "Merge", f"{name}/enter", f"{name}/enter")
        self.add(f"{name}/cond", "LoopCond", f"{name}/go")
        self.add(f"{name}/switch", "Switch", f"{name}/merge", f"{name}/cond")
        self.add(f"{name}/value", "Identity", f"{name}/switch:1")
        self.add(f"{name}/next", "NextIteration", body(f"{name}/value"))
        self._set_input(merge, 1, self._port(f"{name}/next"))
        return self.add(f"{name}/exit", "Exit", f"{name}/switch:0").name

    def open(self, **options):
        return BaseGraph.open(self.copy(), Options(**options))

    def plan(self, fetches, feeds="", targets="", connections=(), **options):
        names = (tuple(text.split()) for text in (feeds, fetches, targets))
        return self.open(**options).plan_graph(Request(*names, tuple(connections)))


def graph_def(text):
    return parse_text(text, GraphDef)


def ops_of(graph):
    """The sorted op types, without the nodes for feeds and fetches."""
    return sorted(node.op for node in graph.nodes if not node.op.startswith("_"))


def fetched(graph, index=0):
    return next(node for node in graph.nodes if node.op == "_Retval" and node.attrs["index"] == index).inputs[0].node
