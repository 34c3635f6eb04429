"""Versions that come and go, streams, time limits, and the start and end of the process."""

import json
import shlex
import shutil
import signal
import socket
import struct
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from jitflow import protos
from jitflow.cli import main
from jitflow.formats.checkpoint.table import checksum
from jitflow.protos.tensors import encode_tensor
from tests.support.serving import counting, eventually, export, free_ports, scaling, serving
from tests.support.waiting import FOR_EVER

AVAILABLE = ("AVAILABLE", "OK")
FUNCTIONS = """
import asyncio, pathlib

async def count(n, fail_at=-1):
    try:
        for i in range(n):
            if i == fail_at:
                raise RuntimeError("a secret")
            yield {"i": i, "padding": " " * 1000}
    finally:
        pathlib.Path(f"ended-{n}").write_text(str(i))

async def wait(name):
    while not pathlib.Path(name).exists():
        await asyncio.sleep(0.01)
    return 1, 2.5
"""


def add_warm_up_request(folder, x):
    log = protos.PredictionLog()
    encode_tensor(np.float32(x), log.predict_log.request.inputs["x"])
    length = struct.pack("<Q", len(record := log.SerializeToString()))
    (folder / "assets.extra").mkdir()
    data = length + struct.pack("<I", checksum(length)) + record + struct.pack("<I", checksum(record))
    (folder / "assets.extra/tf_serving_warmup_requests").write_bytes(data)


def test_versions_take_over_under_load_and_broken_ones_are_passed_over(tmp_path):
    base, made = tmp_path / "a model", [export(tmp_path / f"made{n}", scaling(n)) for n in range(6)]
    add_warm_up_request(made[2], [1])
    add_warm_up_request(made[5], [[1]])
    base.mkdir()
    with serving("--model_name=m", f"--model_base_path={base}", route="/health/live") as server:
        assert server.http.get("/health/ready").status_code == 503
        assert server.post("m:predict", inputs=[1]).status_code == 503
        made[1].rename(base / "1")
        eventually(lambda: server.http.get("/health/ready").is_success)

        def ask_until_the_last():
            answers = [0]
            while answers[-1] != 4:
                answers += server.post("m:predict", inputs=[1]).json()["outputs"]
            return answers

        with ThreadPoolExecutor(3) as pool:
            clients = [pool.submit(ask_until_the_last) for _ in range(3)]
            try:
                made[2].rename(base / "2")
                eventually(lambda: server.states("m") == {2: AVAILABLE, 1: ("END", "OK")})
                shutil.copytree(made[4], base / "4", ignore=shutil.ignore_patterns("*.data-*"))
                made[5].rename(base / "5")
                eventually(
                    lambda: [server.states("m").get(n, "-")[0] for n in (2, 4, 5)] == ["AVAILABLE", "END", "END"]
                )
                assert server.states("m")[5] == ("END", "INVALID_ARGUMENT")
                assert tmp_path.name not in server.http.get("/v1/models/m").text
                shutil.copytree(made[4], base / "4", dirs_exist_ok=True)
                for answers in (client.result(120) for client in clients):
                    assert answers == sorted(answers)
                    assert set(answers) <= {0, 1, 2, 4}
            except BaseException:
                server.process.kill()
                raise
        shutil.rmtree(base / "4")
        eventually(lambda: server.post("m:predict", inputs=[1]).json() == {"outputs": [2]})


def test_the_configuration_is_read_again(tmp_path):
    for version in (1, 2):
        export(tmp_path / "m" / str(version), scaling(version))

    def configure(name, rest=""):
        text = f'model_config_list {{ config {{ name: "{name}" base_path: "{tmp_path / "m"}" {rest} }} }}'
        (tmp_path / "config").write_text(text, "utf-8-sig", newline="\r\n")

    configure("a")
    with serving(f"--model_config_file={tmp_path / 'config'}", "--model_config_file_poll_wait_seconds=0.05") as server:
        configure("a", 'model_version_policy { all {} } version_labels { key: "old" value: 1 }')
        assert eventually(lambda: server.post("a/labels/old:predict", inputs=[5]).json().get("outputs")) == [5]
        configure("b")
        eventually(lambda: server.post("a:predict", inputs=[5]).status_code == 404)
        assert server.post("b:predict", inputs=[5]).json() == {"outputs": [10]}


def test_a_run_or_a_body_that_takes_too_long_is_ended(tmp_path):
    with serving(export(tmp_path / "m", counting), "--rest_api_timeout_in_ms=300", "--port=0") as server:
        with server.raw("m:predict", b"{", length=100) as stalled:
            assert server.post("m:predict", inputs=FOR_EVER).status_code == 504
            assert stalled.recv(100).startswith(b"HTTP/1.1 408")
        server.wait_for_requests(0)


def test_a_stream_has_back_pressure_and_stops_with_its_client(tmp_path):
    (tmp_path / "functions.py").write_text(FUNCTIONS)
    with serving("functions:count", cwd=tmp_path) as server:
        reply = server.post("count:stream", inputs={"n": 3, "fail_at": 2})
        *events, failure, _ = reply.text.split("\n\n")
        assert reply.headers["Content-Type"] == "text/event-stream"
        assert [json.loads(event.removeprefix("data: "))["outputs"]["i"] for event in events] == [0, 1]
        assert failure.startswith('event: error\ndata: {"error":"RuntimeError')
        assert "secret" not in failure
        assert server.post("count:predict", inputs=3).status_code == 400
        with server.raw("count:stream", b'{"inputs": %d}' % FOR_EVER) as connection:
            assert connection.recv(100).startswith(b"HTTP/1.1 200")
            for _ in range(200):
                assert server.http.get("/health/live").is_success
        server.wait_for_requests(0)
        assert int((tmp_path / f"ended-{FOR_EVER}").read_text()) < 20_000


def test_sigterm_finishes_the_requests_in_flight(tmp_path):
    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", server.rest_port)) == 0

    (tmp_path / "functions.py").write_text(FUNCTIONS)
    with serving("functions:wait", cwd=tmp_path) as server, ThreadPoolExecutor(1) as pool:
        reply = pool.submit(server.post, "wait:predict", inputs="go")
        server.wait_for_requests(1)
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: not is_listening())
        (tmp_path / "go").touch()
        assert reply.result().json() == {"outputs": {"output_0": 1, "output_1": 2.5}}
        assert server.process.wait(120) == 0


def test_the_start_up_messages_curl_commands_work(tmp_path):
    with serving(export(tmp_path / "it's", scaling(2))) as server:
        lines = [server.process.stdout.readline() for _ in range(5)]
        assert lines[0] == f"REST at http://127.0.0.1:{server.rest_port}\n"
        assert server.http.get(shlex.split(lines[3])[1]).is_success
        _, _, body, url = shlex.split(lines[4])
        assert server.http.post(url, content=body).json() == {"outputs": [0]}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "either one model"),
        (["missing"], "does not exist"),
        (["gs://bucket/model"], "not a local path"),
        (["no_such_module:f"], "neither a path nor a function"),
        (["broken.pb"], "broken.pb"),
        (["--model_config_file=misspelt"], "nme"),
        (["broken.pb", "--batching_parameters_file=padding"], "pad_variable_length_inputs"),
    ],
)
def test_a_bad_command_says_what_is_wrong(arguments, words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    monkeypatch.setattr("logging.basicConfig", lambda **_: None)
    (tmp_path / "broken.pb").write_bytes(b"\xff" * 9)
    (tmp_path / "misspelt").write_text("model_config_list { config { nme: 'a' } }")
    (tmp_path / "padding").write_text("max_batch_size { value: 8 } pad_variable_length_inputs: true")
    assert main(["serve", *arguments, "--port=0", f"--rest_api_port={free_ports(1)[0]}"]) == 1
    assert words in capsys.readouterr().err


def test_another_of_tensorflow_servings_flags_is_refused_by_name(capsys):
    with pytest.raises(SystemExit):
        main(["serve", "model", "--ssl_config_file=x"])
    assert "serve does not take --ssl_config_file" in capsys.readouterr().err


CONVERTED = """
import numpy as np
import jitflow as jf

@jf.function
def norm(x, scale=1.0):
    return {"length": np.sqrt(np.sum(x * x)) * scale}

@jf.function
async def powers(base, count):
    value = 1
    for _ in range(count):
        value *= base
        yield value
"""


def test_converted_functions_are_served(tmp_path):
    (tmp_path / "converted.py").write_text(CONVERTED)
    with serving("converted:norm", cwd=tmp_path) as server:
        assert server.post("norm:predict", inputs={"x": [3, 4], "scale": 2}).json() == {"outputs": 10}
    with serving("converted:powers", cwd=tmp_path) as server:
        *events, _ = server.post("powers:stream", inputs={"base": 3, "count": 3}).text.split("\n\n")
        assert [json.loads(event.removeprefix("data: "))["outputs"] for event in events] == [3, 9, 27]
