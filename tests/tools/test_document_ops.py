import runpy
from pathlib import Path

from jitflow.ops.registry import find_op

TOOL = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "document_ops.py"))


def test_the_page_is_current():
    assert TOOL["PAGE"].read_text() == TOOL["page"](), "run `python tools/document_ops.py`"


def test_native_ops_are_told_from_the_others():
    names = ["Switch", "Tanh", "GatherV2", "Angle", "Print"]
    assert [TOOL["is_native"](find_op(name)) for name in names] == [True, True, True, False, False]
