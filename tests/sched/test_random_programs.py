import gc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jitflow as jf
from jitflow.native import values
from jitflow.native.loader import LOADER
from jitflow.native.storage import blocks_in_use
from jitflow.sched.compiled import frames
from jitflow.testing import shuffled_schedule
from tests.support.programs import InGraph, InPython, looping_programs, run_program

starts = st.lists(st.tuples(st.integers(-20, 20), st.sampled_from([3, 7, 2, 1])), min_size=2, max_size=3)
VECTOR = np.array([1.0, -2.0, 0.5], np.float32)


def check(program, jit, starts, seed):
    with jf.Graph() as graph:
        inputs = jf.placeholder(jf.int32, []), jf.placeholder(jf.int32, []), jf.placeholder(jf.float32, [3])
        machine = InGraph()
        outputs = run_program(program, machine, inputs)
    reference = InPython()
    with jf.Session(graph, jit=jit) as session:
        for a, b in starts:
            state = np.int32(a), np.int32(b), VECTOR
            with np.errstate(over="ignore"):
                expected = run_program(program, reference, state)
            with shuffled_schedule(seed + a):
                actual = session.run_sync(outputs, dict(zip(inputs, state, strict=True)), timeout=300)
            for ours, theirs in zip(actual, expected, strict=True):
                np.testing.assert_array_equal(ours, theirs, strict=True)
            assert session.run_sync(machine.total) == reference.total


def check_without_leaks(*args):
    gc.collect()
    before = blocks_in_use()
    check(*args)
    gc.collect()
    assert blocks_in_use() == before


@settings(max_examples=40)
@given(looping_programs, starts, st.integers(0, 1000))
def test_the_interpreted_executor_frees_each_block_exactly_once(program, starts, seed):
    live, foreign = set(), []
    take, give = values.take_block, values.give_block

    def taking(context, size_class):
        block = take(context, size_class)
        assert block not in live
        live.add(block)
        return block

    def giving(context, block, size_class):
        live.remove(block) if block in live else foreign.append(block)
        give(context, block, size_class)

    gc.collect()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LOADER, "call_service", lambda service, *args: service(*args))  # even if code has been loaded
        for module in (values, frames):
            patch.setattr(module, "take_block", taking)
            patch.setattr(module, "give_block", giving)
        check(program, "off", starts, seed)
        gc.collect()
    assert not live
    assert not foreign


@pytest.mark.parametrize("jit", ["unfused", "fused", "auto"])
@settings(max_examples=25)
@given(program=looping_programs, starts=starts, seed=st.integers(0, 1000))
def test_every_tier_agrees_with_python(jit, program, starts, seed):
    (check if jit == "auto" else check_without_leaks)(program, jit, starts, seed)
