"""How the command ends when it cannot finish: a timeout, Ctrl-C, and a reader that has gone."""

import os
import signal
import subprocess
import sys

import pytest

import jitflow as jf
from jitflow.cli import main


@pytest.fixture
def model(tmp_path):
    with jf.Graph() as graph:
        with jf.control_dependencies([jf.print("started")]):
            jf.identity(jf.while_loop(lambda i: i >= 0, lambda i: (i + 1) % 7, [0])[0], name="endless")
        jf.constant(1, name="one")
    jf.write_graph_def(graph.to_graph_def(), tmp_path / "model.pb")
    return str(tmp_path / "model.pb")


def start(model, fetch, **streams):
    command = [sys.executable, "-m", "jitflow", "run", model, "--jit", "off", "--fetch", fetch]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **streams)


def test_a_timeout_is_one_short_line(model, capsys):
    assert main(["run", model, "--jit", "off", "--timeout", "0.1"]) == 1
    line = capsys.readouterr().err.splitlines()[-1]
    assert line == "jitflow: the run did not finish in 0.1 s; --trace FILE shows where the time went"


def test_ctrl_c_stops_a_run_quietly(model):
    with start(model, "endless", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        assert process.stderr.readline() == "started\n"
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait(60)) == ("", 130)


def test_a_closed_pipe_is_no_error(model):
    reader, writer = os.pipe()
    os.close(reader)
    with start(model, "one", stdout=writer) as process:
        os.close(writer)
        assert (process.stderr.read(), process.wait(60)) == ("", 0)
