"""Times `import jitflow` against `import numpy`, each in a new process, with and without cached bytecode.

Exits with status 1 if jitflow takes more than 2.5 times as long. The last column also loads the builders and Session.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1] / "jitflow"
STATEMENTS = ("import numpy", "import jitflow", "from jitflow import Graph, Session, matmul, while_loop")
MOST_RATIO = 2.5
REPEATS = 7


def seconds(statement: str, folder: str, environment: dict[str, str]) -> float:
    program = f"import time; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
    return float(subprocess.check_output([sys.executable, "-c", program], cwd=folder, env=environment))


def fastest(folder: str, **settings: str) -> list[float]:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")} | settings
    rounds = [[seconds(statement, folder, environment) for statement in STATEMENTS] for _ in range(REPEATS)]
    return [min(times) for times in zip(*rounds, strict=True)]


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(PACKAGE, Path(folder, "jitflow"), ignore=shutil.ignore_patterns("__pycache__"))
        nowhere = str(Path(folder, "bytecode"))
        results = {
            "neither": fastest(folder, PYTHONDONTWRITEBYTECODE="1", PYTHONPYCACHEPREFIX=nowhere),
            "NumPy only": fastest(folder, PYTHONDONTWRITEBYTECODE="1"),
            "both": fastest(folder),
        }
    print(f"{'bytecode of':12} {'numpy ms':>9} {'jitflow ms':>11} {'ratio':>6} {'with Session ms':>16}")
    for cached, (numpy, jitflow, in_use) in results.items():
        print(f"{cached:12} {numpy * 1e3:9.0f} {jitflow * 1e3:11.0f} {jitflow / numpy:6.2f} {in_use * 1e3:16.0f}")
    return int(any(jitflow > MOST_RATIO * numpy for numpy, jitflow, _ in results.values()))


if __name__ == "__main__":
    sys.exit(main())
