"""Fit a pendulum's stiffness and damping to within 1%, by differentiating through an adaptive-step ODE solver.

The solver chooses its steps as it goes, so their number depends on the parameters. The whole fit is one run: a loop of
optimiser steps around the solver's loop and its reverse.
"""

import asyncio

import numpy as np

import jitflow as jf

TRUTH = np.array([2.0, 0.3])
STARTS = np.array([[0.5, 1.0, 0.0], [0.0, 0.0, 1.5]])  # the angles and speeds of three pendulums
DURATION, TOLERANCE, STEPS = 1.0, 2e-3, 40


def solve(parameters):
    """The states at DURATION, by the Bogacki-Shampine pair of orders 3 and 2."""
    stiffness, damping = jf.unstack(parameters)

    def slope(state):
        angle, speed = jf.unstack(state)
        return jf.stack([speed, -stiffness * jf.sin(angle) - damping * speed])

    def attempt(time, size, state):
        size = jf.minimum(size, DURATION - time)
        k1 = slope(state)
        k2 = slope(state + size / 2 * k1)
        k3 = slope(state + size * 3 / 4 * k2)
        proposed = state + size / 9 * (2 * k1 + 3 * k2 + 4 * k3)
        error = jf.reduce_max(jf.abs(size / 72 * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * slope(proposed)))) / TOLERANCE
        time, state = jf.cond(error <= 1, lambda: (time + size, proposed), lambda: (time, state))
        # The choice of steps is not part of the solution.
        return time, jf.stop_gradient(size * jf.clip_by_value(0.9 * error ** (-1 / 3), 0.2, 5.0)), state

    return jf.while_loop(lambda time, *_: time < DURATION - 1e-12, attempt, (np.float64(0), np.float64(0.3), STARTS))[2]


async def main(jit="auto"):
    with jf.Graph() as graph:
        observed = solve(jf.constant(TRUTH))
        parameters = jf.Variable(np.array([1.0, 0.0]), name="parameters")

        def improve(step):
            jf.train.SGD(0.3, momentum=0.5).minimize(jf.reduce_sum((solve(parameters) - observed) ** 2))
            return step + 1

        fit = jf.while_loop(lambda step: step < STEPS, improve, [0])
    async with jf.Session(graph, jit=jit) as session:
        await session.run(fit)
        return await session.run(parameters)


if __name__ == "__main__":
    print(f"fitted {asyncio.run(main()).round(4)}, true {TRUTH}")
