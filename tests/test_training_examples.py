import runpy
from pathlib import Path

import numpy as np

import jitflow as jf

EXAMPLES = Path(__file__).parents[1] / "examples"


def load(name):
    return runpy.run_path(str(EXAMPLES / name))


async def test_the_recurrent_network_reaches_its_accuracy():
    assert await load("recurrent_network.py")["main"](jit="off") >= 0.95


async def test_the_ode_fit_finds_the_parameters():
    example = load("ode_fit.py")
    np.testing.assert_allclose(await example["main"](jit="off"), example["TRUTH"], rtol=0.01)


async def test_the_adder_learns_to_add_longer_numbers_than_it_saw():
    example = load("adder/train.py")
    pairs = [(0, 0), (2**61 - 1, 1), *np.random.default_rng(1).integers(0, 2**61, (5, 2)).tolist()]
    async with jf.Session(example["freeze"](*await example["train"](jit="off")), jit="off") as session:
        assert [await session.run("sum:0", {"a": a, "b": b}) for a, b in pairs] == [a + b for a, b in pairs]
