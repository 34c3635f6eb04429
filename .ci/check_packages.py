"""Installs jitflow as users do, into clean environments, and uses it there from outside the checkout.

A wheel is tried on the lowest Python and the lowest dependencies that pyproject.toml allows. An install from git is
tried on the newest dependencies, and on the Python that is named as an argument, or else this one.
Each must have all the prebuilt code, and the wheel must run compiled with Numba removed, on an older CPU too.
Needs the package index, git and mypy.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
import tomllib
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = ("images", "notebook")
# They cover what each dependency is used for, and compile little. The README's model is then compiled whole.
TESTS_OF_DEPENDENCIES = (
    "formats",
    "ops/test_images_and_sound.py",
    "ops/test_strings.py",
    "build/test_functions.py",
    "native/test_loader.py",
)
OBJECTS = Path("jitflow", "native", "objects")
LIST_WHAT_IS_NOT_PREBUILT = """
from jitflow._prebuild import fixed_units
from jitflow.native import cache, prebuilt, target
paths = {prebuilt.path_of(unit, level): unit for unit in fixed_units() for level in target.levels()}
print([unit for path, unit in paths.items() if not cache.read_entry(path)])
"""


class Place:
    """A folder to work in, with a new virtual environment and an empty compile cache."""

    def __init__(self, folder: Path, python: str) -> None:
        self.folder, self.bin = folder, folder / "venv" / "bin"
        shutil.copytree(ROOT / "examples", folder / "examples")
        self.run(python, "-m", "venv", "venv")

    def run(self, *command: str | Path, **variables: str) -> str:
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "JITFLOW"))}
        return run(
            *command, cwd=self.folder, env=environment | variables | {"JITFLOW_CACHE_DIR": str(self.folder / "cache")}
        )

    def install(self, *requirements: str) -> None:
        self.run(self.bin / "pip", "install", "--no-compile", *requirements)

    def check_prebuilt_code(self) -> None:
        expect("[]\n", self.run(self.bin / "python", "-c", LIST_WHAT_IS_NOT_PREBUILT), alone=True)

    def run_the_readme(self, **variables: str) -> None:
        readme = (ROOT / "README.md").read_text()
        examples = "".join(re.findall(r"^```python\n(.*?)^```", readme, re.DOTALL | re.MULTILINE))
        program = f"async def main():\n{textwrap.indent(examples, '    ')}\nimport asyncio\nasyncio.run(main())"
        expect("9999", self.run(self.bin / "python", "-W", "error::RuntimeWarning", "-c", program, **variables))
        arguments = re.search(r"\.venv/bin/jitflow (run .*)", readme)[1].split()
        output = self.run(self.bin / "jitflow", *arguments, "--jit", "fused", **variables)
        expect('{\n  "sum": 9999\n}\n', output, alone=True)  # a failed compile would add a warning


def run(*command: str | Path, **options: object) -> str:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=900, **options)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}")
    return done.stdout


def expect(text: str, output: str, alone: bool = False) -> None:
    if text not in output or (alone and text != output):
        sys.exit(f"expected {text!r}, but got:\n{output}")


def lowest(requirement: str) -> str:
    return requirement.partition(",")[0].replace(">=", "==")


def check_wheel(folder: Path, source: Path) -> None:
    place = Place(folder, f"python{PROJECT['requires-python'].removeprefix('>=')}")
    place.run(place.bin / "pip", "wheel", "--no-deps", source)
    (wheel,) = folder.glob("*.whl")
    files = run("git", "ls-files", "jitflow", f":!{OBJECTS}", cwd=source).split()
    if missing := {*files, "jitflow/py.typed"} - set(zipfile.ZipFile(wheel).namelist()):
        sys.exit(f"the wheel lacks {sorted(missing)}")
    extras = PROJECT["optional-dependencies"]
    pins = [lowest(each) for each in PROJECT["dependencies"] + [item for extra in EXTRAS for item in extras[extra]]]
    place.install(str(wheel), *pins, "pytest", "pytest-asyncio", "hypothesis")
    place.check_prebuilt_code()
    shutil.copytree(source / "tests", folder / "tests")
    shutil.copy(source / "pyproject.toml", folder)
    place.run(place.bin / "pytest", "-q", *(f"tests/{name}" for name in TESTS_OF_DEPENDENCIES))
    place.run(place.bin / "pip", "uninstall", "--yes", "numba")
    shutil.rmtree(folder / "cache")
    place.run_the_readme()
    place.run_the_readme(JITFLOW_DISABLE_CPU_FEATURES="avx,fma,bmi")
    print("The wheel works with", *pins, "and runs compiled without Numba")


def check_install_from_git(folder: Path, source: Path, python: str) -> None:
    place = Place(folder, python)
    place.install(f"git+{source.as_uri()}")
    place.check_prebuilt_code()
    place.run_the_readme()
    program = shutil.copy(source / "tests" / "packaging" / "typed_program.py", folder)
    place.run(sys.executable, "-m", "mypy", "--strict", "--python-executable", place.bin / "python", program)
    print("An install from git works, and has types, on", place.run(place.bin / "python", "--version").strip())


def committed_copy(folder: Path) -> Path:
    """A repository of the files as they are now, without those that git ignores.

    It does have most of the checkout's prebuilt code, if that is an editable install, so each build compiles little.
    """
    run("git", "init", folder)
    run("git", "--work-tree", ROOT, "add", "--all", cwd=folder)
    if reused := sorted(path.relative_to(ROOT) for path in (ROOT / OBJECTS).glob("*"))[4:]:
        run("git", "--work-tree", ROOT, "add", "--force", *reused, cwd=folder)
    run("git", "-c", "user.name=CI", "-c", "user.email=ci@localhost", "commit", "--message", "Snapshot", cwd=folder)
    run("git", "checkout", ".", cwd=folder)
    return folder


def main(python: str = sys.executable) -> None:
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:
        source = committed_copy(Path(scratch, "source"))
        from_git = pool.submit(check_install_from_git, Path(scratch, "git"), source, python)
        check_wheel(Path(scratch, "wheel"), source)
        from_git.result()


if __name__ == "__main__":
    main(*sys.argv[1:])
