import asyncio

import numpy as np
import pytest

import jitflow as jf
from tests.session.batching_graphs import Program

GRAPHS = 30


def outcome(result):
    return type(result) if isinstance(result, Exception) else (result.shape, str(result.tolist()))


async def compare(seed):
    """Check every tensor of one random graph, and return how many of them were computed in a single batch."""
    rng = np.random.default_rng(seed)
    row_shape = rng.integers(1, 5, rng.integers(4)).tolist()
    row_counts = [[1, 1], [2, 2], [1, 3], [1, 2, 1], [2, 1], [2, 4]][rng.integers(6)]
    calls = [rng.integers(-5, 6, [rows, *row_shape]).astype(np.float32) for rows in row_counts]
    # Some graphs are made to fit a whole batch, so that a call may fail where the batch would not.
    program = Program(rng, np.concatenate(calls) if rng.random() < 0.4 else calls[0])
    await program.grow(4)
    batched_count = 0
    async with jf.Session(program.graph, jit="off") as session:
        for tensor, _ in program.tensors[1:]:
            f, trace = session.make_callable(tensor, [program.feed]), jf.Trace()
            batched = f.with_options(trace=trace).batched(sum(row_counts), 3600)
            alone = await asyncio.gather(*map(f, calls), return_exceptions=True)
            joined = await asyncio.gather(*map(batched, calls), return_exceptions=True)
            assert list(map(outcome, joined)) == list(map(outcome, alone)), f"seed {seed}, {tensor}"
            batched_count += trace.runs == 1 and not any(isinstance(each, Exception) for each in alone)
    return batched_count


@pytest.mark.parametrize("first_seed", range(0, 4 * GRAPHS, GRAPHS))
async def test_batched_calls_give_what_single_calls_give(first_seed):
    batched_count = sum([await compare(seed) for seed in range(first_seed, first_seed + GRAPHS)])
    assert GRAPHS < batched_count < 3 * GRAPHS  # of four tensors a graph: neither answer is rare
