import runpy
from pathlib import Path

TOOL = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "stub_raw_ops.py"))


def test_the_stub_is_current():
    assert TOOL["STUB"].read_text() == TOOL["stub"](), "run `python tools/stub_raw_ops.py`"
