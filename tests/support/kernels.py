"""Calls one node's kernel directly, with no session around it."""

import ctypes

import numpy as np

from jitflow import dtypes
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Port
from jitflow.kernels.choice import select_kernel
from jitflow.native import calls, storage
from jitflow.native.arrays import borrow, from_python, view_of
from jitflow.native.loader import LOADER
from jitflow.native.primitives import call_address
from jitflow.native.values import release_any
from jitflow.ops.environment import Environment, Resources

_POOL = storage.ThreadPool(2)
CONTEXT = storage.open_context(storage.allocate_zeros(calls.Context.BYTES), _POOL)


def node_for(op, inputs, **attrs):
    graph = DataflowGraph()
    graph._reference = lambda: graph  # only the node is returned
    feeds = [graph.add_node("Placeholder", [], {"dtype": dtypes.as_dtype(x.dtype)}) for x in inputs]
    return graph.add_node(op, [Port(feed, 0) for feed in feeds], attrs)


def run_numpy(node, inputs):
    with np.errstate(all="ignore"):
        results = node._definition.flatten(node._definition.bind(node.attrs)(inputs))
        return [np.asarray(x).astype(dtype.dtype) for x, dtype in zip(results, node._output_types, strict=True)]


class NativeCall:
    """A Call of a Choice on handles. `kernel` and `address` serve to time it from machine code."""

    def __init__(self, choice, handles, output_count, env=None):
        addresses = self._code = {unit: LOADER.request(unit).result() for unit in choice.units}
        self._env = env or Environment(Resources(), "node", "")
        self._params = ctypes.create_string_buffer(choice.pack_params(addresses, self._env))
        self._inputs = (ctypes.c_int64 * len(handles))(*handles)
        self.outputs = (ctypes.c_int64 * output_count)()
        self._call = ctypes.create_string_buffer(calls.Call.BYTES)
        self.kernel, self.address = addresses[choice.unit], ctypes.addressof(self._call)
        call = calls.Call(self.address)
        call.context, call.params = CONTEXT, ctypes.addressof(self._params)
        call.inputs, call.input_count = ctypes.addressof(self._inputs), len(handles)
        call.outputs, call.output_count = ctypes.addressof(self.outputs), output_count

    def __call__(self):
        return call_address(self.kernel, self.address)


def run_native(node, inputs, *, reusable=False):
    """The outputs, or None if the kernel declined. `reusable` gives it inputs that it may overwrite."""
    # The count is the whole process's, which another test's background work can raise. Only a leak recurs.
    for _ in range(3):
        before = storage.blocks_in_use()
        results = _call_once(node, inputs, reusable)
        if storage.blocks_in_use() <= before:
            return results
    raise AssertionError("the kernel leaked a value")


def _call_once(node, inputs, reusable):
    choice = select_kernel(node)
    assert choice, f"{node.op} has no native kernel for {node.attrs}"
    arrays = [np.array(x, order="C") for x in inputs]
    make = from_python if reusable else borrow
    handles = [make(CONTEXT, x, dtype) for x, dtype in zip(arrays, node._input_types, strict=True)]
    call = NativeCall(choice, handles, len(node._output_types))
    status = call()
    assert status in (calls.DONE, calls.DECLINED)
    outputs = list(call.outputs) if status == calls.DONE else []
    results = [view_of(handle).copy() for handle in outputs]
    for handle in handles + outputs:
        release_any(CONTEXT, handle)
    for given, kept in zip(inputs, arrays, strict=True):
        assert given.dtype == object or given.tobytes() == kept.tobytes(), "the kernel wrote to a borrowed input"
    return results if status == calls.DONE else None
