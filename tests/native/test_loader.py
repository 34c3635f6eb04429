import numpy as np
import pytest

from jitflow import dtypes
from jitflow.kernels.choice import Choice
from jitflow.kernels.params import fields
from jitflow.native.arrays import Held, from_python, view_of
from jitflow.native.calls import DONE
from jitflow.native.compiler import CompileError
from jitflow.native.loader import LOADER
from jitflow.native.primitives import call_address
from jitflow.native.unit import Unit
from tests.native.sample_kernels import Params
from tests.support.kernels import CONTEXT, NativeCall

SAMPLES = "tests.native.sample_kernels"


@pytest.mark.parametrize("size", [0, 7, 300_001])
def test_a_routine_runs_on_the_pool(size):
    x = np.arange(size, dtype=np.float32)
    given = Held(from_python(CONTEXT, x, dtypes.float32))
    call = NativeCall(Choice(Unit(f"{SAMPLES}:scale", np.float32), fields(Params, factor=2)), [given.handle], 1)
    for _ in range(20):
        assert call() == DONE
        result = Held(call.outputs[0])
        np.testing.assert_array_equal(view_of(result.handle), x * 2)


def test_an_emitted_module_runs():
    assert call_address(LOADER.request(Unit(f"{SAMPLES}:add_constant", 5)).result(), 37) == 42


@pytest.mark.parametrize("maker", ["call_missing_symbol", "no_such_maker"])
def test_a_unit_that_cannot_be_made_fails_alone(maker):
    with pytest.raises(CompileError, match=maker):
        LOADER.request(Unit(f"{SAMPLES}:{maker}")).result()
    assert call_address(LOADER.request(Unit(f"{SAMPLES}:add_constant", 6)).result(), 1) == 7


def test_code_made_from_files_that_changed_since_the_import_is_refused(monkeypatch):
    LOADER.request(Unit(f"{SAMPLES}:add_constant", 5)).result()
    monkeypatch.setattr("jitflow.native.sources.digest", lambda path: "as it was")
    with pytest.raises(CompileError, match="restart the program"):
        LOADER.request(Unit(f"{SAMPLES}:add_constant", 7)).result()
