"""Random programs, with their nodes on devices picked at random."""

import random

import numpy as np

import jitflow as jf
from tests.support.programs import InGraph, InPython, run_program

START = np.int32(7), np.int32(3), np.array([1.0, -2.0, 0.5], np.float32)


def scatter(graph, devices, seed):
    """A seed also decides how many nodes are left to the placer."""
    chance = random.Random(seed)
    share = chance.choice([0.1, 0.5, 1.0])
    for node in graph.nodes:
        if chance.random() < share:
            node.device = chance.choice(devices)


async def check_scattered_program(program, devices, seed, **session_options):
    if "tally" in str(program):  # only in a branch or a loop do assignments run unasked, and in their written order
        program = ("cond", 1, program, "swap")
    in_python = InPython()
    expected = [*run_program(program, in_python, START), in_python.total]
    with jf.Graph() as graph:
        in_graph = InGraph()
        feeds = jf.placeholder(jf.int32, []), jf.placeholder(jf.int32, []), jf.placeholder(jf.float32, [None])
        state = run_program(program, in_graph, feeds)
    scatter(graph, devices, seed)
    async with jf.Session(graph, **session_options) as session:
        results = await session.run(list(state), dict(zip(feeds, START, strict=True)), timeout=120)
        results.append(await session.run(in_graph.total))
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-5, atol=1e-6)
