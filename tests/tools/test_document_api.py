import re
import runpy
from pathlib import Path
from types import ModuleType

import pytest

import jitflow as jf

TOOL = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "document_api.py"))


def test_the_page_is_current():
    assert TOOL["PAGE"].read_text() == TOOL["page"](), "run `python tools/document_api.py`"


def test_the_page_has_every_public_name():
    sections = dict(re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", TOOL["page"](), re.DOTALL | re.MULTILINE))
    for name in jf.__all__:
        value = getattr(jf, name)
        if not isinstance(value, ModuleType):
            assert re.search(rf"jf\.{name}[(`]", "".join(sections.values())), name
        elif value is not jf.raw_ops:
            named = re.findall(rf"(?:jf\.{name}\.|`)(\w+)[(`]", sections[f"jf.{name}"])
            assert set(value.__all__) <= set(named)


def test_a_public_function_must_have_a_docstring():
    with pytest.raises(ValueError, match="needs a docstring"):
        list(TOOL["entries"]({"jf.new": lambda x: x}, {}))
