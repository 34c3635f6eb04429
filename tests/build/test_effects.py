"""Side effects in loops and branches: they all happen, in written order, and no more in step than they must."""

import asyncio
import random

import pytest

import jitflow as jf
from jitflow.testing import shuffled_schedule
from tests.support.building import run

MODULUS = 10007


class Python:
    """The builder's control flow and variables, done at once."""

    class Variable:
        def __init__(self, value):
            self.value = value

        def read_value(self):
            return self.value

        def assign(self, value):
            self.value = value

    @staticmethod
    def cond(holds, if_true, if_false):
        return if_true() if holds else if_false()

    @staticmethod
    def while_loop(holds, body, values):
        while holds(*values):
            values = body(*values)
        return values


def random_program(rng, depth):
    kinds = ["read", "write", "write"] + ["cond", "loop", "loop_that_writes_in_its_test"] * (depth > 0)
    return [
        (kind, rng.randrange(3), *[random_program(rng, depth - 1) for _ in range(2 * (kind not in ("read", "write")))])
        for kind in rng.choices(kinds, k=rng.randrange(1, 4))
    ]


def perform(api, program, variables, x):
    for kind, which, *parts in program:
        x = _statement(api, kind, which, parts, variables, x)
    return x


def _statement(api, kind, which, parts, variables, x):
    variable = variables[which]
    if kind == "read":
        return (x * 3 + variable.read_value()) % MODULUS
    if kind == "write":
        variable.assign((variables[which - 1].read_value() * 7 + (x if which else 1)) % MODULUS)
        return x
    if kind == "cond":
        return api.cond(x % 2 < 1, *[lambda part=part: perform(api, part, variables, x) for part in parts])

    def holds(i, _):
        if kind != "loop":
            variable.assign((variable.read_value() * 5 + i) % MODULUS)
        return i < which + 1

    return api.while_loop(holds, lambda i, y: (i + 1, perform(api, parts[0], variables, y)), (0, x))[1]


@pytest.mark.parametrize("seed", range(25))
def test_random_programs_agree_with_python_under_shuffled_schedules(graph, seed):
    program = [("loop", 1, random_program(random.Random(seed), 2))]
    plain = [Python.Variable(k + 1) for k in range(3)]
    expected = [perform(Python, program, plain, seed), *(variable.value for variable in plain)]
    variables, x = [jf.Variable(k + 1) for k in range(3)], jf.placeholder(jf.int32, [])
    result = perform(jf, program, variables, x)
    with jf.control_dependencies([result]):
        fetches = [result, *(variable.read_value() for variable in variables)]
    with shuffled_schedule(seed):
        assert run(fetches, {x: seed}) == expected


def test_an_unused_assertion_in_a_branch_still_fails(graph):
    flag = jf.placeholder(jf.bool, [])
    result = jf.cond(flag, lambda: [jf.Assert(False, ["tripped"]), jf.constant(1)][1], lambda: 2)
    assert run(result, {flag: False}) == 2
    with pytest.raises(jf.errors.InvalidArgumentError, match="tripped"):
        run(result, {flag: True})


def test_a_loop_that_only_reads_a_variable_carries_no_token(graph):
    v = jf.Variable(2)
    jf.while_loop(lambda i: i < v, lambda i: i + v, [0])
    assert [node.op for node in graph.nodes].count("Merge") == 1


async def test_unused_user_ops_run_and_overlap_beside_a_variable():
    width, arrived, all_in = 4, [], asyncio.Event()

    @jf.op([])
    async def meet(i):
        arrived.append(int(i))
        if len(arrived) == width:
            all_in.set()
        await all_in.wait()

    with jf.Graph() as graph:
        count = jf.Variable(0)

        def body(i):
            jf.cond(i >= 0, lambda: [meet(i), None][1], lambda: None)
            count.assign_add(1)
            return i + 1

        result = jf.while_loop(lambda i: i < 8, body, [0], parallel_iterations=width)
    async with jf.Session(graph, jit="off") as session:
        await session.run(result, timeout=10)
        assert sorted(arrived) == list(range(8))
        assert await session.run(count) == 8
