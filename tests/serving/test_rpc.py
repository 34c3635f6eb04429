import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import jitflow as jf
from jitflow import protos
from jitflow.protos.tensors import encode_tensor
from tests.support.waiting import FOR_EVER


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(f"127.0.0.1:{server.rpc_port}", [("grpc.enable_http_proxy", 0)]) as channel:
        yield channel


def method(channel, name, service="PredictionService"):
    response = getattr(protos, {"Classify": "Classification", "Regress": "Regression"}.get(name, name) + "Response")
    return channel.unary_unary(
        f"/tensorflow.serving.{service}/{name}", lambda x: x.SerializeToString(), response.FromString
    )


def request(spec, **inputs):
    message = protos.PredictRequest(model_spec=spec)
    for key, value in inputs.items():
        encode_tensor(np.asarray(value), message.inputs[key])
    return message


@pytest.mark.parametrize(
    ("choice", "version"), [({}, 2), ({"version": {"value": 1}}, 1), ({"version_label": "stable"}, 1)]
)
def test_predict_fills_the_typed_fields(channel, choice, version):
    reply = method(channel, "Predict")(request({"name": "scale", **choice}, x=np.float32([1, 3])))
    assert list(reply.outputs["y"].float_val) == [version, 3 * version]
    assert [dim.size for dim in reply.outputs["y"].tensor_shape.dim] == [2]
    assert (reply.model_spec.version.value, reply.model_spec.signature_name) == (version, "serving_default")


def test_only_the_outputs_that_were_asked_for_come(channel):
    text = np.array(b"\xff", object)
    message = request({"name": "echo"}, f=np.float32(1), i=2**62 + 1, u=np.uint64(1), b=True, s=text, s_bytes=text)
    message.output_filter.extend(["i", "s"])
    outputs = method(channel, "Predict")(message).outputs
    assert (len(outputs), outputs["i"].int64_val[0], outputs["s"].string_val[0]) == (2, 2**62 + 1, b"\xff")


def test_classify_regress_and_multi_inference(channel):
    spec = {"name": "on_examples"}
    listed = {"examples": [jf.encode_example({"x": 1.5})], "context": jf.encode_example({"bias": 1})}
    given = {"example_list_with_context": listed}
    message = protos.ExampleRequest(model_spec=spec, input=given)
    regressed = method(channel, "Regress")(message).result
    assert regressed.regressions[0].value == 2.5
    classes = method(channel, "Classify")(message).result.classifications[0].classes
    assert [(each.label, each.score) for each in classes] == [(b"up", 2.5), (b"down", -2.5)]
    tasks = [{"model_spec": spec, "method_name": "tensorflow/serving/regress"}]
    (result,) = method(channel, "MultiInference")(protos.MultiInferenceRequest(tasks=tasks, input=given)).results
    assert result.regression_result == regressed


def test_status_metadata_and_health(channel):
    message = protos.ModelRequest(model_spec={"name": "scale"}, metadata_field=["signature_def"])
    listed = method(channel, "GetModelStatus", "ModelService")(message).model_version_status
    assert [(each.version, each.state) for each in listed] == [(2, 30), (1, 30)]
    packed = method(channel, "GetModelMetadata")(message).metadata["signature_def"]
    assert protos.SignatureDefMap.FromString(packed.value).signature_def["serving_default"].inputs["x"].dtype == 1
    health = health_pb2_grpc.HealthStub(channel)
    for service in ("", "scale", "tensorflow.serving.PredictionService"):
        assert health.Check(health_pb2.HealthCheckRequest(service=service)).status == 1


VAST = {"x": {"dtype": 1, "tensor_shape": {"dim": [{"size": 2**28}]}, "float_val": [1]}}


@pytest.mark.parametrize(
    ("message", "code"),
    [
        (request({}), "INVALID_ARGUMENT"),
        (request({"name": "nothing"}), "NOT_FOUND"),
        (request({"name": "scale"}), "INVALID_ARGUMENT"),
        (request({"name": "scale"}, x=[1.0]), "INVALID_ARGUMENT"),
        (request({"name": "scale", "signature_name": "other"}), "FAILED_PRECONDITION"),
        (request({"name": "scale"}, x=np.zeros(2**19, np.float32)), "RESOURCE_EXHAUSTED"),
        (protos.PredictRequest(model_spec={"name": "scale"}, inputs=VAST), "INVALID_ARGUMENT"),
    ],
)
def test_a_bad_request_gets_its_code(channel, message, code):
    with pytest.raises(grpc.RpcError) as caught:
        method(channel, "Predict")(message)
    assert caught.value.code().name == code


def test_a_deadline_or_a_cancel_stops_the_run(server, channel):
    endless = request({"name": "counting"}, n=FOR_EVER)
    call = method(channel, "Predict").future(endless)
    server.wait_for_requests(1)
    call.cancel()
    server.wait_for_requests(0)
    with pytest.raises(grpc.RpcError, match="DEADLINE_EXCEEDED"):
        method(channel, "Predict")(endless, timeout=0.2)
    server.wait_for_requests(0)
