import re

import nbformat
import pytest

from tests.support.optional import needs_graphlay
from tools.run_notebooks import NOTEBOOKS, executed

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def count_pictures(notebook):
    return sum("image/svg+xml" in output.get("data", {}) for output in outputs(notebook))


@needs_graphlay
@each_notebook
def test_it_runs_without_warnings_and_is_stored_with_its_pictures(path):
    fresh = executed(path)
    assert [output.text for output in outputs(fresh) if output.get("name") == "stderr"] == []
    assert count_pictures(nbformat.read(path, as_version=4)) == count_pictures(fresh) > 0


@each_notebook
def test_it_holds_no_path_of_the_machine_that_ran_it(path):
    assert re.findall(r"(?<![\w/])/(?:home|Users|root|opt|tmp|usr|var)/\S*", path.read_text(encoding="utf-8")) == []
