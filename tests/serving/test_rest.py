import contextlib
import gzip
import json
import socket

import pytest

from tests.support.waiting import FOR_EVER

ROW = {"f": 1.5, "i": 2**63 - 1, "u": 2**64 - 1, "b": True, "s": "é", "s_bytes": {"b64": "aGk="}}
ENDLESS = b'{"inputs": %d}' % FOR_EVER


@pytest.mark.parametrize(("route", "factor"), [("scale", 2), ("scale/versions/1", 1), ("scale/labels/stable", 1)])
def test_predict_in_rows_and_in_columns(server, route, factor):
    answer = [factor, 3 * factor]
    for rows in ([1, 3], [{"x": 1}, {"x": 3}]):
        assert server.post(f"{route}:predict", instances=rows).json() == {"predictions": answer}
    for columns in ([1, 3], {"x": [1, 3]}):
        reply = server.post(f"{route}:predict", inputs=columns, signature_name="serving_default")
        assert reply.json() == {"outputs": answer}


def test_each_dtype_comes_back_exactly(server):
    rows = [ROW, ROW | {"i": -(2**63), "u": 1, "f": 0.1, "s": {"b64": "/wA="}}]
    assert server.post("echo:predict", instances=rows).json() == {"predictions": rows}
    assert server.post("echo:predict", inputs=ROW).json() == {"outputs": ROW}


def test_nan_and_the_infinities_are_tokens(server):
    body = json.dumps({"inputs": ROW | {"f": [[float("nan"), 0.1], [float("inf"), -1e300]]}})
    assert '"f":[[NaN,0.1],[Infinity,-Infinity]]' in server.http.post("/v1/models/echo:predict", content=body).text


def test_gzip_both_ways(server):
    body = gzip.compress(json.dumps({"inputs": [1.5] * 30_000}).encode())
    reply = server.http.post("/v1/models/scale:predict", content=body, headers={"Content-Encoding": "gzip"})
    assert reply.headers["Content-Encoding"] == "gzip"
    assert reply.json() == {"outputs": [3] * 30_000}


def test_classify_and_regress(server):
    body = {"context": {"bias": 10}, "examples": [{"x": 1.0}, {"x": [2.5]}]}
    assert server.post("on_examples:regress", **body).json() == {"results": [11, 12.5]}
    classes = [[["up", 11], ["down", -11]], [["up", 12.5], ["down", -12.5]]]
    assert server.post("on_examples:classify", **body).json() == {"results": classes}


def test_status_and_metadata(server):
    assert server.states("scale") == {2: ("AVAILABLE", "OK"), 1: ("AVAILABLE", "OK")}
    assert server.states("scale/labels/stable") == {1: ("AVAILABLE", "OK")}
    described = server.http.get("/v1/models/scale/metadata").json()
    assert described["model_spec"] == {"name": "scale", "signature_name": "", "version": "2"}
    signature = described["metadata"]["signature_def"]["signature_def"]["serving_default"]
    assert signature["method_name"] == "tensorflow/serving/predict"
    assert signature["inputs"]["x"]["dtype"] == "DT_FLOAT"
    assert signature["outputs"]["y"]["tensor_shape"] == {"dim": [{"size": "-1", "name": ""}], "unknown_rank": False}


def echoing(**changes):
    return json.dumps({"inputs": ROW | changes}).encode()


@pytest.mark.parametrize(
    ("route", "body", "status", "words"),
    [
        ("nothing:predict", b"{}", 404, "no model 'nothing'"),
        ("scale/versions/3:predict", b"{}", 404, "version 3"),
        ("scale/labels/canary:predict", b"{}", 404, "label 'canary'"),
        ("scale:guess", b"{}", 400, "no such route"),
        ("scale", b"{}", 405, "takes GET"),
        ("scale:predict", b"", 400, "not valid JSON"),
        ("scale:predict", b"[1]", 400, "JSON object"),
        ("scale:predict", b"[" * 100_000, 400, "not valid JSON"),
        ("scale:predict", b'{"inputs": %s}' % (b"[" * 100 + b"]" * 100), 400, "dimensions"),
        ("scale:predict", b'{"inputs": [1], "instances": [1]}', 400, "either"),
        ("scale:predict", b'{"instances": []}', 400, "at least one"),
        ("scale:predict", b'{"instances": [{"x": 1}, 2]}', 400, "instance 1"),
        ("scale:predict", b'{"inputs": {"z": [1]}}', 400, "no input 'z'"),
        ("scale:predict", b'{"inputs": [[1], [2, 3]]}', 400, "one length"),
        ("scale:predict", b'{"inputs": ["1.5"]}', 400, "holds a string"),
        ("scale:predict", b'{"inputs": [null]}', 400, "holds null"),
        ("scale:predict", b'{"inputs": [[1]]}', 400, "shape"),
        ("scale:predict", b'{"inputs": [1], "signature_name": "other"}', 400, "no signature 'other'"),
        ("scale:classify", b'{"examples": [{}]}', 400, "string input 'inputs'"),
        ("on_examples:regress", b'{"examples": [{}]}', 400, "x"),
        ("echo:predict", b'{"inputs": {"f": 1}}', 400, "missing"),
        ("echo:predict", echoing(i=2**63), 400, "input 'i'"),
        ("echo:predict", echoing(u=-1), 400, "input 'u'"),
        ("echo:predict", echoing(i=1.5), 400, "input 'i'"),
        ("echo:predict", echoing(s={"b64": "*"}), 400, "Base64"),
        ("echo:predict", b" " * (2**20 + 1), 413, "limit"),
    ],
    ids=lambda value: value[:30] if isinstance(value, bytes) else value,
)
def test_a_bad_request_gets_its_status_and_its_cause(server, route, body, status, words):
    reply = server.http.post(f"/v1/models/{route}", content=body)
    assert reply.status_code == status
    assert words in reply.json()["error"]
    assert "Traceback" not in reply.text


@pytest.mark.parametrize(
    ("body", "status"), [(gzip.compress(bytes(50 << 20), 1), 413), (b"plain", 400)], ids=["vast", "bad"]
)
def test_a_compressed_body_is_checked_too(server, body, status):
    reply = server.http.post("/v1/models/scale:predict", content=body, headers={"Content-Encoding": "gzip"})
    assert reply.status_code == status


def test_endless_headers_are_cut_off(server):
    with socket.create_connection(("127.0.0.1", server.rest_port), 60) as connection, pytest.raises(ConnectionError):
        connection.sendall(b"GET /health/live HTTP/1.1\r\nX: ")
        for _ in range(1000):
            connection.sendall(b"a" * 2**16)


def test_overload_is_refused_and_clients_that_vanish_stop_their_runs(server):
    before = server.metric('jitflow_requests_total{code="CANCELLED"')
    with contextlib.ExitStack() as clients:
        for _ in range(2):
            clients.enter_context(server.raw("counting:predict", ENDLESS))
            clients.enter_context(server.raw("scale:predict", b"{", length=100))
        server.wait_for_requests(4)
        assert server.post("scale:predict", inputs=[1]).status_code == 503
        assert server.http.get("/health/live").is_success
    server.wait_for_requests(0)
    assert server.metric('jitflow_requests_total{code="CANCELLED"') == before + 4
    assert server.post("counting:predict", inputs=3).json() == {"outputs": 3}


def test_a_response_with_no_body_arrives(server):
    assert server.http.head("/health/live").is_success


def test_an_unknown_model_adds_no_metrics(server):
    server.post("invented:predict")
    assert "invented" not in server.http.get("/metrics").text
    assert server.metric('jitflow_model_versions{model="scale"}') == 2
