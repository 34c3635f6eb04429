"""What `import jitflow` loads, and what it shows to programs and to editors."""

import inspect
import subprocess
import sys
from pathlib import Path

import jedi
import pytest

import jitflow as jf

PACKAGE = Path(jf.__file__).parent
NAMESPACES = {"jf": jf} | {f"jf.{name}": value for name, value in inspect.getmembers(jf, inspect.ismodule)}
OPTIONAL = {"numba", "distributed", "dask", "cuda", "PIL", "graphlay", "IPython"}


def modules_after(program):
    command = [sys.executable, "-c", f"{program}\nimport sys; print(*sys.modules)"]
    return set(subprocess.check_output(command, cwd=PACKAGE.parent, text=True).split())


def test_importing_loads_no_dependency():
    assert not modules_after("import jitflow") & {*OPTIONAL, "numpy", "llvmlite", "google", "asyncio"}


def test_no_public_name_loads_numba_or_an_optional_part():
    loaded = modules_after("import jitflow as jf; [getattr(jf, name) for name in jf.__all__]")
    assert "jitflow.session.api.session" in loaded
    assert not loaded & {*OPTIONAL, "jitflow.session.devices.cluster", "jitflow.pictures", "jitflow.cli"}


def test_opening_a_model_loads_neither_a_writer_nor_the_partitioner():
    late = ("formats.checkpoint.writing", "formats.saved_model", "passes.partitioning", "passes.streaming")
    assert not modules_after("import jitflow as jf; jf.load_model") & {f"jitflow.{name}" for name in late}


@pytest.mark.parametrize("namespace", NAMESPACES)
def test_only_what_is_listed_looks_public(namespace):
    module = NAMESPACES[namespace]
    assert {name for name in dir(module) if not name.startswith("_")} - {"annotations"} == set(module.__all__)


def script(line):
    project = jedi.Project(PACKAGE.parent, environment_path=sys.executable)
    return jedi.Script(f"import jitflow as jf\n{line}", project=project, environment=jedi.InterpreterEnvironment())


@pytest.mark.parametrize("namespace", NAMESPACES)
def test_an_editor_completes_each_name_with_its_parameters_and_docstring(namespace):
    module = NAMESPACES[namespace]
    offered = {completion.name: completion for completion in script(f"{namespace}.").complete()}
    assert offered.keys() >= set(module.__all__)
    for name in module.__all__:
        if inspect.isfunction(function := getattr(module, name)):
            parameters = inspect.signature(function).parameters.values()
            named = {each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}
            assert {each.name for each in offered[name].get_signatures()[0].params} >= named, name
            assert function.__doc__.partition("\n")[0] in offered[name].infer()[0].docstring(), name


@pytest.mark.parametrize(
    ("expression", "member"),
    [
        ("(jf.constant(1) + 1)", "shape"),
        ("jf.nn.softmax(1)[0]", "dtype"),
        ("jf.raw_ops.TopKV2()", "indices"),
        ("jf.Session().make_callable(1)", "batched"),
        ("jf.Graph()", "variables"),
    ],
)
def test_an_editor_knows_what_calls_give(expression, member):
    assert member in [completion.name for completion in script(f"{expression}.").complete()]
