"""Every native kernel against its NumPy kernel, on valid and mutated calls, with guards around all memory."""

import pytest

from jitflow.kernels.choice import all_selectors
from tests.hardening.depth import DEPTH
from tests.hardening.narrow import try_narrow_weights
from tests.hardening.programs import PROGRAMS, try_program
from tests.hardening.seeds import SEEDS
from tests.hardening.trials import try_op
from tests.support.optional import MISSING

MADE_BY_FUSION = {op for program in PROGRAMS.values() for op in program.ops}


@pytest.mark.parametrize("op", sorted(all_selectors().keys() - (MADE_BY_FUSION - SEEDS.keys())))
def test_an_op(op, sandbox):
    if "Regex" in op and "re2" in MISSING:
        pytest.skip("google-re2 is not installed")
    assert op in SEEDS, f"{op} has a native kernel, so it needs a generator in tests/hardening/seeds"
    assert sandbox.run(try_op, op, DEPTH)["served"], "the generator made no call that the native kernel served"


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_fused_program(name, sandbox):
    outcomes = sandbox.run(try_program, name, DEPTH)
    assert outcomes["served"]
    assert outcomes["refused"]


@pytest.mark.parametrize(("form", "least", "most"), [("bfloat16", 1e-4, 4e-3), ("int8", 4e-3, 0.03)])
def test_narrow_weights(form, least, most, sandbox):
    assert least < sandbox.run(try_narrow_weights, form, DEPTH) < most
