"""Runs stateful ops one at a time as the executor would: the native kernel if wanted, and NumPy's if it declines."""

import asyncio
from typing import NamedTuple

import numpy as np

from jitflow import dtypes
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Port
from jitflow.kernels.choice import select_kernel
from jitflow.native import calls
from jitflow.native.arrays import Held, from_python, to_python
from jitflow.native.storage import ANY_THREAD
from jitflow.native.values import retain
from jitflow.ops.attrs import ShapeAttr
from jitflow.ops.environment import Environment, Resources
from jitflow.ops.state.holding import hold
from jitflow.ops.state.variables import read_variable
from jitflow.sched.numpy_kernel import input_readers
from tests.support.kernels import NativeCall


class Result(NamedTuple):
    held: Held
    dtype: dtypes.DType

    @property
    def array(self):
        value = to_python(self.held.handle)
        if isinstance(value, Held):
            return Result(read_variable(value), self.dtype).array
        return value.copy()

    def tolist(self):
        return self.array.tolist()


def given(x):
    """Python's ints and floats become int32 and float32."""
    if isinstance(x, Result):
        return x
    array = np.asarray(x)
    if not isinstance(x, np.ndarray | np.generic):
        array = array.astype({"i": np.int32, "f": np.float32, "S": object}.get(array.dtype.kind, array.dtype))
    dtype = dtypes.as_dtype(array.dtype)
    return Result(Held(from_python(ANY_THREAD, array, dtype)), dtype)


class Ops:
    """`ops.TensorListLength(x)` runs an op. `by_numpy` lists the ops that no native kernel answered."""

    def __init__(self, native=False):
        self.native, self.resources, self.by_numpy = native, Resources(), []

    def __getattr__(self, op):
        return lambda *inputs, **attrs: self.run(op, *inputs, **attrs)

    def variable(self, value, name="v", *, ref=False):
        value = given(value)
        attrs = {"dtype": value.dtype, "shape": ShapeAttr(None), "name": name}
        variable = self.run("VariableV2" if ref else "VarHandleOp", **attrs)
        self.run("Assign" if ref else "AssignVariableOp", variable, value)
        self.by_numpy.clear()
        return variable

    def run(self, op, *inputs, name="node", **attrs):
        inputs, graph = [*map(given, inputs)], DataflowGraph()
        # A variable may stand for an input of any kind.
        feeds = [
            Port(graph.add_node("VariableV2", [], {"dtype": x.dtype, "shape": ShapeAttr(None)}), 0) for x in inputs
        ]
        node, env = graph.add_node(op, feeds, attrs), Environment(self.resources, name, "cpu")
        handles = [x.held.handle for x in inputs]
        if self.native and (choice := select_kernel(node)):
            call = NativeCall(choice, handles, len(node._output_types), env)
            if call() == calls.DONE:
                return _results(call.outputs, node)
        self.by_numpy.append(op)
        arguments = [read(handle) for read, handle in zip(input_readers(node), handles, strict=True)]
        if node._definition.is_async:
            return self._finish(node, env, [x.copy() if isinstance(x, np.ndarray) else x for x in arguments])
        with np.errstate(all="ignore"):
            return _stored(node._definition.bind(node.attrs, env)(arguments), node)

    def _finish(self, node, env, arguments):
        async def finish(graph):  # which keeps the node alive
            return _stored(await node._definition.bind(node.attrs, env)(arguments), node)

        return asyncio.ensure_future(finish(node.graph))


def _stored(returned, node):
    outputs = zip(node._definition.flatten(returned), node._output_types, strict=True)
    values = [hold(x, dtype) for x, dtype in outputs]
    return _results([retain(value.handle) for value in values], node)


def _results(handles, node):
    results = [Result(Held(handle), dtype) for handle, dtype in zip(handles, node._output_types, strict=True)]
    return results[0] if len(results) == 1 else results
