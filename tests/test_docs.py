"""Runs the Python examples of each page, in order and in one namespace, as a notebook would."""

import ast
import inspect
import re
import shlex
from pathlib import Path

import pytest

from jitflow.cli import main

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if EXAMPLE.search(page.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
async def test_the_examples_run(page, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for source in EXAMPLE.findall(page.read_text()):
        result = eval(compile(source, page.name, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), namespace)
        if inspect.iscoroutine(result):
            await result


def test_the_readmes_first_command_adds(capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    command = re.search(r"\.venv/bin/jitflow (run .*)", (ROOT / "README.md").read_text())[1]
    assert main(shlex.split(command)) == 0
    assert '"sum": 9999' in capsys.readouterr().out


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
