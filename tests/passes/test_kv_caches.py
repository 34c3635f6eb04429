"""Decoding loops, whose caches are rewritten to be updated in place, against the graphs as they were written."""

import asyncio

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jitflow as jf
from jitflow.graph.frames import find_frames
from jitflow.testing import assert_tiers_agree
from tests.support.rewrites import Specialised, normal

HEADS, DEPTH, ROOM = 3, 5, 7
TOKEN = (2, HEADS, 1, DEPTH)
raw = jf.raw_ops


def attend(q, keys, values, mask=0.0):
    return jf.nn.softmax(jf.matmul(q, keys, transpose_b=True) * 0.4 + mask) @ values


def flat(*tensors):
    return jf.concat([jf.reshape(x, [-1]) for x in tensors], 0)


def growing(x, past, steps, *, also=lambda keys: 0.0):
    """A cache of keys stacked on values, which grows by concatenation."""

    def step(i, x, cache):
        keys, values = jf.unstack(cache, 2)
        position = jf.cast(jf.shape(cache)[3], jf.float32)
        keys, values = jf.concat([keys, jf.sin(x + position)], -2), jf.concat([values, x * 0.5], -2)
        return i + 1, jf.tanh(attend(x, keys, values) + x + also(keys)), jf.stack([keys, values])

    shapes = ((), TOKEN, (2, 2, HEADS, None, DEPTH))
    return flat(*jf.while_loop(lambda i, *_: i < steps, step, (0, x, past), shape_invariants=shapes)[1:])


def fixed(x, past, steps, *, also=lambda keys: 0.0):
    """A cache of a fixed size, as `generate` keeps one. Steps past its end write to its last place."""

    def step(i, x, cache):
        old_keys = cache[0]
        keys, values = jf.concat([old_keys, jf.sin(x)], -2), jf.concat([cache[1], x * 0.5], -2)
        places = jf.range(ROOM + 1)
        mask = jf.where((places < i) | (places == ROOM), 0.0, -np.inf)
        new = jf.stack([keys, values])[:, :, :, -1:]
        cache = raw.XlaDynamicUpdateSlice(input=cache, update=new, indices=jf.constant([0, 0, 0, 1, 0]) * i)
        return i + 1, jf.tanh(attend(x, keys, values, mask) + x + also(old_keys)), cache

    return flat(*jf.while_loop(lambda i, *_: i < steps, step, (0, x, past))[1:])


def decoder(build, length):
    return Specialised(build, TOKEN, (2, 2, HEADS, length, DEPTH), (), dtypes=[jf.float32, jf.float32, jf.int32])


def in_loop(graph, op):
    frames = find_frames(graph.plan)
    return [node for node, frame in frames.of.items() if frame is not frames.root and node.op == op]


@settings(max_examples=12)
@given(length=st.integers(0, 9), steps=st.integers(0, 5), sizes=st.sampled_from(["none", "like", "exact"]))
def test_a_growing_cache_gives_the_same(length, steps, sizes):
    decoder(growing, None).check(normal(*TOKEN), normal(2, 2, HEADS, length, DEPTH), steps, sizes=sizes)


def test_a_growing_cache_is_appended_to_and_never_stacked():
    graph = decoder(growing, None)
    graph.check(normal(*TOKEN), normal(2, 2, HEADS, 4, DEPTH), 3)
    joins = [node for node in in_loop(graph, "ConcatV2") if node._output_types[0] is jf.float32]
    assert [int(node.inputs[-1].node.attrs["value"]) for node in joins] == [0, 0]
    assert not in_loop(graph, "Pack") + in_loop(graph, "Unpack")


def test_a_cache_with_another_user_keeps_its_axes():
    def build(*feeds):
        return growing(*feeds, also=lambda keys: jf.reduce_sum(keys, 2, keepdims=True) * 0.1)

    decoder(build, None).check(normal(*TOKEN), normal(2, 2, HEADS, 4, DEPTH), 3)


@pytest.mark.parametrize("steps", [0, 1, ROOM, ROOM + 3])
def test_a_fixed_cache_is_written_and_never_joined(steps):
    graph = decoder(fixed, ROOM)
    graph.check(normal(*TOKEN), normal(2, 2, HEADS, ROOM, DEPTH), steps)
    copies = in_loop(graph, "ConcatV2") + in_loop(graph, "Pack")
    assert [node.name for node in copies if node._output_types[0] is jf.float32] == []


@pytest.mark.parametrize("last", [lambda keys: keys[:, :, -1:], lambda keys: keys[:, :, -2][:, :, None]])
def test_a_slice_from_the_end_of_a_fixed_cache_does_not_see_the_added_room(last):
    graph = decoder(lambda *feeds: fixed(*feeds, also=last), ROOM)
    graph.check(normal(*TOKEN), normal(2, 2, HEADS, ROOM, DEPTH), ROOM + 1)
    assert not [node for node in in_loop(graph, "ConcatV2") if node._output_types[0] is jf.float32]


@pytest.mark.parametrize("build", [growing, fixed])
async def test_compiled_loops_leave_the_fed_cache_as_it_was(build):
    past = normal(2, 2, HEADS, ROOM, DEPTH)
    with jf.Graph() as graph:
        x, cache = jf.placeholder(jf.float32, TOKEN), jf.placeholder(jf.float32, past.shape)
        result = build(x, cache, 9)
    await assert_tiers_agree(graph, [result, cache * 1.0], {x: normal(*TOKEN), cache: past}, tiers=("off", "fused"))
    assert np.array_equal(past, normal(2, 2, HEADS, ROOM, DEPTH))


async def test_what_a_loop_derives_from_a_variable_follows_an_assignment_during_the_loop():
    """The gathered rows are computed once for each value that the variable has."""
    with jf.Graph() as graph:
        table = jf.Variable(np.ones((4, 3), np.float32))
        doubling = table.assign(table * 2.0)

        def step(_, total):
            seen = jf.reduce_sum(jf.tanh(jf.gather(table, [0, 2]) * 0.0) + jf.gather(table, [1, 3]))
            return seen, total + 1

        seen, _ = jf.while_loop(lambda seen, _: seen < 12.0, step, (0.0, np.int64(0)))
    async with jf.Session(graph, jit="fused") as session:
        await (spin := session.make_callable(seen)).warm_up()
        running = asyncio.ensure_future(spin())
        await asyncio.sleep(0.05)
        await session.run(doubling)
        assert await asyncio.wait_for(running, 60) == 12
