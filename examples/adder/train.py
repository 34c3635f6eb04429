"""Train a recurrent network to add two numbers bit by bit, and freeze it as adder.pb."""

from pathlib import Path

import numpy as np

import jitflow as jf

WIDTH, BITS, BATCH = 8, 12, 64


def train(steps: int = 1500, rate: float = 0.3) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    cell, readout = random.normal(0, 0.5, (3 + WIDTH, WIDTH)), random.normal(0, 0.5, WIDTH)
    for _ in range(steps):
        a, b = random.integers(0, 1 << BITS, (2, BATCH))
        state, history = np.zeros((BATCH, WIDTH)), []
        for bit in range(BITS):
            inputs = np.column_stack([a >> bit & 1, b >> bit & 1, np.ones(BATCH), state])
            state = np.tanh(inputs @ cell)
            history.append((inputs, state, 1 / (1 + np.exp(-state @ readout)) - ((a + b) >> bit & 1)))
        d_cell, d_readout, d_state = 0 * cell, 0 * readout, 0 * state
        for inputs, state, error in reversed(history):
            d_sum = (d_state + np.outer(error, readout)) * (1 - state**2)
            d_cell, d_readout, d_state = d_cell + inputs.T @ d_sum, d_readout + error @ state, d_sum @ cell[3:].T
        cell, readout = cell - rate * d_cell / (BATCH * 3), readout - rate * d_readout / (BATCH * 3)
    return cell.astype(np.float32), readout.astype(np.float32)


def freeze(cell: np.ndarray, readout: np.ndarray) -> jf.Graph:
    def step(a, b, place, total, state, _):
        bits = jf.cast(jf.stack([a % 2, b % 2, 1]), jf.float32)
        state = jf.tanh(jf.concat([bits[None], state], 1) @ cell)
        digit = jf.cast(jf.reduce_sum(state * readout) > 0, jf.int64)
        return a // 2, b // 2, place * 2, total + digit * place, state, (a > 0) | (b > 0)

    with jf.Graph() as graph:
        a, b = jf.placeholder(jf.int64, [], name="a"), jf.placeholder(jf.int64, [], name="b")
        start = a, b, np.int64(1), np.int64(0), jf.zeros([1, WIDTH]), True
        jf.identity(jf.while_loop(lambda *state: state[-1], step, start)[3], name="sum")
    return graph


if __name__ == "__main__":
    jf.write_graph_def(freeze(*train()).to_graph_def(), Path(__file__).with_name("adder.pb"))
