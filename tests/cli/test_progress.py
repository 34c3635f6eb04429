import sys
import threading

import pytest

from jitflow.cli import progress


class Errors:
    def __init__(self, is_terminal):
        self.text, self.reported, self.isatty = "", threading.Event(), lambda: is_terminal

    def write(self, text):
        self.text += text

    def flush(self):
        if "running" in self.text:
            self.reported.set()


@pytest.mark.parametrize(
    "is_terminal, wanted, ending", [(True, None, "\r\x1b[K"), (False, True, "\n"), (False, None, ""), (True, False, "")]
)
def test_progress_goes_to_a_terminal_or_where_it_is_asked_for(monkeypatch, is_terminal, wanted, ending):
    monkeypatch.setattr(sys, "stderr", errors := Errors(is_terminal))
    monkeypatch.setattr(progress, "_TERMINAL_SECONDS", 0.01)
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0.01)
    with progress.Progress(wanted) as shown:
        shown.stage = "running"
        assert errors.reported.wait(30 if ending else 0.1) == bool(ending)
    assert errors.text.endswith(ending) if ending else errors.text == ""
