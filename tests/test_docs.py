"""Runs the Python examples of each page, in order and in one namespace, as a notebook would."""

import ast
import inspect
import json
import re
import shlex
from pathlib import Path

import pytest

from jitflow.cli import main

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
CODE = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)
ALL_PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [page for page in ALL_PAGES if EXAMPLE.search(page.read_text())]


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


def prose(page):
    if page.suffix == ".ipynb":
        cells = json.loads(page.read_text())["cells"]
        return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")
    return CODE.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_files_and_headings_that_exist():
    broken = []
    for page in [*ALL_PAGES, *ROOT.glob("notebooks/*.ipynb")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ALL_PAGES[1:] if f"](docs/{page.name})" not in readme] == []


def test_the_source_files_that_pages_name_exist():
    named = {name for page in ALL_PAGES for name in re.findall(r"[` ]((?:\w+/)+\w+\.(?:pyi?|txt))`", prose(page))}
    assert [name for name in named if not ((ROOT / name).exists() or (ROOT / "jitflow" / name).exists())] == []
