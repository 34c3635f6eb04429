"""The fuzzing tests notice each kind of fault that they are meant to."""

import numpy as np
import pytest

from jitflow.kernels.choice import Choice
from jitflow.kernels.params import fields
from jitflow.native.unit import Unit
from tests.hardening import faulty_kernels as faulty
from tests.hardening.seeds import Draw
from tests.hardening.trials import try_call
from tests.ops.arrays.calls import call
from tests.support.kernels import node_for


def try_copying(fault):
    made, choice = (
        call("Snapshot", np.arange(1, 101, dtype=np.int32)),
        Choice(Unit(faulty.copy), fields(faulty.Params, fault=fault)),
    )
    return {try_call(Draw(seed, False), made, node_for(made.op, made.inputs), choice) for seed in range(20)}


def test_a_sound_kernel_passes(sandbox):
    assert sandbox.run(try_copying, faulty.NONE) == {"served"}


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        (faulty.WRITES_PAST, "bytes beside an allocation of 400 were overwritten"),
        (faulty.WRITES_BEFORE, "bytes beside an allocation of 400 were overwritten"),
        (faulty.OVERRUNS_SCRATCH, "bytes beside an allocation of 401 were overwritten"),
        (faulty.SKIPS, "not equal"),
        (faulty.LEAKS, "leaked"),
        (faulty.SPOILS, "a crash|not equal"),
        (faulty.READS_PAST, "a crash.*Snapshot"),
        (faulty.READS_BEFORE, "a crash.*Snapshot"),
        (faulty.READS_FREED, "a crash.*Snapshot"),
    ],
)
def test_a_fault_is_caught(sandbox, fault, report):
    with pytest.raises(AssertionError, match=report):
        sandbox.run(try_copying, fault)
