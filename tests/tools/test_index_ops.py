import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_index_is_current(tmp_path):
    subprocess.run([sys.executable, ROOT / "tools" / "index_ops.py", tmp_path / "index.txt"], check=True)
    expected = (tmp_path / "index.txt").read_text()
    assert (ROOT / "jitflow" / "ops" / "index.txt").read_text() == expected, "run `python tools/index_ops.py`"
