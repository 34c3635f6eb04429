"""The `onnx.backend.base.Backend` interface, which ONNX's conformance tests drive.

Arrays of strings hold `str`, a sequence is a list of arrays, and an empty optional is None.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, islice
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend import base

from jitflow import dtypes
from jitflow.build.graph import Graph
from jitflow.errors import InvalidArgumentError, UnimplementedError
from jitflow.formats.onnx.files import OnnxFile
from jitflow.formats.onnx.models import add_onnx_model
from jitflow.formats.onnx.schemas import tensor_type
from jitflow.formats.onnx.tensors import TensorReader
from jitflow.session.api.op_overrides import supplied_ops
from jitflow.session.api.session import Session

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class BackendRep(base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, model: onnx.ModelProto, **session_options: Any) -> None:
        graph, supplied = Graph._internal(), supplied_ops(session_options.get("ops"))
        self._signature = add_onnx_model(graph, OnnxFile(model, {}, TensorReader(None)), supplied)
        self._session = Session(graph, **session_options)
        defaults = {tensor.name for tensor in model.graph.initializer}
        self._inputs = {value.name: _copied(value.type) for value in model.graph.input}
        self._required = [name for name in self._inputs if name not in defaults]
        self._outputs = [value.name for value in model.graph.output]

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Return the outputs in order, for a dict of inputs, a list of them, or one array."""
        if not isinstance(inputs, Mapping):
            values = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
            names = self._required if len(values) <= len(self._required) else list(self._inputs)
            inputs = dict(zip(names, values, strict=False))
        if not set(self._required) <= inputs.keys() <= self._inputs.keys():
            raise InvalidArgumentError(f"the model takes the inputs {self._required}, but was given {list(inputs)}")
        fed = {key: x for name, value in inputs.items() for key, x in _parts(name, self._inputs[name], value).items()}
        feeds = {self._signature.inputs[key]: value for key, value in fed.items()}
        results = self._session.run_sync(dict(self._signature.outputs), feeds)
        return base.namedtupledict("Outputs", self._outputs)(*(_whole(name, results) for name in self._outputs))


class Backend(base.Backend):
    """Runs models on the CPU. Keywords that `jf.Session` takes are passed on to it."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        if not cls.supports_device(device):
            raise UnimplementedError(f"the ONNX backend runs on the device 'CPU', not {device!r}")
        # ONNX's test runner passes its tolerances along.
        return BackendRep(model, **{name: value for name, value in kwargs.items() if name not in ("rtol", "atol")})

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        names = list(filter(None, node.input))
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        constants = [numpy_helper.from_array(np.asarray(value), name) for name, value in given.items()]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid("", kwargs.pop("opset_version", onnx.defs.onnx_opset_version()))
        model = helper.make_model(helper.make_graph([node], "node", [], outputs, constants), opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run([])

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"


is_compatible, prepare, supports_device = Backend.is_compatible, Backend.prepare, Backend.supports_device
run_model, run_node = Backend.run_model, Backend.run_node


def _copied(declared: onnx.TypeProto) -> onnx.TypeProto:
    """Return a copy, since a part of a message keeps all of it in memory."""
    return onnx.TypeProto.FromString(declared.SerializeToString())


def _array(value: Any) -> Any:
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _parts(name: str, declared: onnx.TypeProto, value: Any) -> dict[str, Any]:
    """Return the arrays that stand for an input, by their keys in the signature."""
    if declared.HasField("optional_type"):
        return {**_parts(name, declared.optional_type.elem_type, value), f"{name}/present": value is not None}
    if declared.HasField("sequence_type"):
        dtype = tensor_type(declared.sequence_type.elem_type)[0]
        items: Sequence[Any] = [np.asarray(_array(item)) for item in ([] if value is None else value)]
        return {
            f"{name}/values": np.concatenate([np.zeros(0, dtype.dtype), *(item.ravel() for item in items)]),
            f"{name}/shapes": [size for item in items for size in item.shape],
            f"{name}/ranks": [item.ndim for item in items],
        }
    if value is not None:
        return {name: _array(value)}
    dtype, shape = tensor_type(declared)
    return {name: np.full([size or 0 for size in shape or ()], b"" if dtype is dtypes.string else 0, dtype.dtype)}


def _whole(name: str, results: Mapping[str, Any]) -> Any:
    if not results.get(f"{name}/present", True):
        return None
    if name in results:
        return _decoded(results[name])
    values, sizes = _decoded(results[f"{name}/values"]), iter(results[f"{name}/shapes"].tolist())
    shapes = [list(islice(sizes, rank)) for rank in results[f"{name}/ranks"].tolist()]
    ends = accumulate(map(math.prod, shapes))
    return [values[end - math.prod(shape) : end].reshape(shape) for shape, end in zip(shapes, ends, strict=True)]


def _decoded(value: Any) -> Any:
    array = np.asarray(value, object if isinstance(value, bytes) else None)
    if array.dtype != object:
        return array
    return np.array([item.decode("utf-8", "surrogateescape") for item in array.flat], object).reshape(array.shape)
