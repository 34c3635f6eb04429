"""Runs the notebooks, or those named, and stores their outputs in them."""

import os
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from traitlets.config import Config

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


def executed(path: Path) -> nbformat.NotebookNode:
    """The notebook after a run in a new kernel, which is reached by sockets in a folder and opens no port."""
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        config = Config({"KernelManager": {"transport": "ipc", "ip": f"{folder}/kernel"}})
        client = NotebookClient(
            notebook, config=config, timeout=600, startup_timeout=300, record_timing=False, coalesce_streams=True
        )
        client.execute(cwd=path.parent, env=os.environ | {"PYTHONPATH": str(ROOT), "IPYTHONDIR": folder})
    return notebook


def store(path: Path) -> None:
    notebook = executed(path)
    for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
        # One form of each is enough. Viewers on the web show SVG images, but strip them out of HTML.
        if kinds := [kind for kind in ("image/svg+xml", "text/html") if kind in output.get("data", {})]:
            output.data = {kinds[0]: output.data[kinds[0]]}
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for path in [Path(name).resolve() for name in sys.argv[1:]] or NOTEBOOKS:
        store(path)
