"""Stand-ins for the helpers that pytest compiles into each `assert` of a test module, to explain its failure.

Those would need the values as the function is converted. With these, the statement raises as it does anywhere else.
"""

from __future__ import annotations

from typing import Any

from jitflow.functions.semantics.table import converts


def _no_text(*_: Any) -> str:
    return ""


def _fail(*message: Any) -> None:
    raise AssertionError(*message)


def _fail_with_no_message(_: Any) -> None:
    raise AssertionError


class _Rewrite:
    _saferepr = _call_reprcompare = _should_repr_global_name = _format_boolop = locals = _no_text
    _format_assertmsg, _format_explanation = _fail, _fail_with_no_message


converts(_no_text)(lambda *_: "")

STAND_INS = {"@pytest_ar": _Rewrite, "@py_builtins": _Rewrite}
