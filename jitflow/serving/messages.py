"""Answers TensorFlow Serving's protocol buffer requests, whether they come by gRPC or from a warm-up file."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitflow import dtypes, protos
from jitflow.errors import InvalidArgumentError
from jitflow.protos import Message
from jitflow.protos.tensors import Allowance, checked_shape, decode_tensor, encode_listed_tensor, encode_shape
from jitflow.serving import examples
from jitflow.serving.servable import Servable
from jitflow.serving.signatures import CLASSIFY, REGRESS, ServedSignature


async def predict(servable: Servable, request: Message, most_bytes: int) -> Message:
    signature = servable.signature(request.model_spec.signature_name)
    outputs = await signature.call(predict_inputs(signature, request, most_bytes))
    if unknown := [key for key in request.output_filter if key not in outputs]:
        raise InvalidArgumentError(f"there is no output {unknown[0]!r}; the outputs are {', '.join(outputs)}")
    response = protos.PredictResponse(model_spec=_spec(servable, request.model_spec))
    for key in dict.fromkeys(request.output_filter or outputs):
        encode_listed_tensor(outputs[key], response.outputs[key])
    return response


def predict_inputs(signature: ServedSignature, request: Message, most_bytes: int) -> dict[str, Any]:
    signature.check_keys(request.inputs)
    inputs = {}
    for key, tensor in request.inputs.items():
        dtype, spec = dtypes.from_code(tensor.dtype), signature.inputs[key]
        if (spec and dtype is not spec.dtype) or not (dtype.itemsize or dtype is dtypes.string):
            raise InvalidArgumentError(f"input {key!r} must be {spec.dtype if spec else 'an array'}, not {dtype}")
        checked_shape(tensor.tensor_shape, dtype, most_bytes)  # one value may stand for a whole tensor
        inputs[key] = array = decode_tensor(tensor, Allowance())
        most_bytes -= array.nbytes
        if dtype is dtypes.string and len(tensor.string_val) < array.size and sum(map(len, array.flat)) > most_bytes:
            raise InvalidArgumentError(f"input {key!r} repeats a string beyond the limit on a request's size")
    return inputs


async def classify(servable: Servable, request: Message, most_bytes: int) -> Message:
    signature = servable.signature(request.model_spec.signature_name)
    labels, scores = await examples.classify(signature, _examples(request.input, most_bytes))
    response = protos.ClassificationResponse(model_spec=_spec(servable, request.model_spec))
    for row in np.stack([labels, scores], -1).tolist():
        response.result.classifications.add(classes=[{"label": label, "score": score} for label, score in row])
    return response


async def regress(servable: Servable, request: Message, most_bytes: int) -> Message:
    signature = servable.signature(request.model_spec.signature_name)
    values = await examples.regress(signature, _examples(request.input, most_bytes))
    result = {"regressions": [{"value": value} for value in values.tolist()]}
    return protos.RegressionResponse(model_spec=_spec(servable, request.model_spec), result=result)


async def multi_inference(servable: Servable, request: Message, most_bytes: int) -> Message:
    tasks, response = request.tasks, protos.MultiInferenceResponse()
    if len({task.model_spec.name for task in tasks}) != 1:
        raise InvalidArgumentError("there must be tasks, and all must name one model")
    if len({task.model_spec.signature_name for task in tasks}) < len(tasks):
        raise InvalidArgumentError("two tasks name the same signature")
    for task in tasks:
        if task.method_name not in (CLASSIFY, REGRESS):
            raise InvalidArgumentError(f"a task's method_name must be {CLASSIFY} or {REGRESS}")
        answer, field = (classify, "classification") if task.method_name == CLASSIFY else (regress, "regression")
        one = await answer(servable, protos.ExampleRequest(model_spec=task.model_spec, input=request.input), most_bytes)
        response.results.add(model_spec=one.model_spec, **{f"{field}_result": one.result})
    return response


def signature_defs(servable: Servable) -> Message:
    described = protos.SignatureDefMap()
    for name, signature in servable.signatures.items():
        definition = described.signature_def[name]
        definition.method_name = signature.method_name
        for specs, infos in ((signature.inputs, definition.inputs), (signature.outputs, definition.outputs)):
            for key, spec in specs.items():
                infos[key].name, infos[key].dtype = (spec.name, spec.dtype.code) if spec else (key, 0)
                encode_shape(spec.shape if spec else None, infos[key].tensor_shape)
    return described


async def metadata(servable: Servable, request: Message, most_bytes: int) -> Message:
    if set(request.metadata_field) != {"signature_def"}:
        raise InvalidArgumentError('metadata_field must be "signature_def"')
    packed = {
        "type_url": "type.googleapis.com/tensorflow.serving.SignatureDefMap",
        "value": signature_defs(servable).SerializeToString(),
    }
    spec = {"name": servable.name, "version": {"value": servable.version}}
    return protos.GetModelMetadataResponse(model_spec=spec, metadata={"signature_def": packed})


def _examples(given: Message, most_bytes: int) -> list[bytes]:
    listed = getattr(given, given.WhichOneof("kind") or "example_list")
    return examples.with_context(listed.context, listed.examples, most_bytes)


def _spec(servable: Servable, asked: Message) -> dict[str, Any]:
    signature = asked.signature_name or servable.default_name
    return {"name": servable.name, "version": {"value": servable.version}, "signature_name": signature}
