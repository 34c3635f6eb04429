"""Random nests of loops and conds, which can be evaluated in plain Python or built as a graph.

A program transforms a state of two int32 scalars and a float32 vector, and may add to a variable on the way.
"""

import numpy as np
from hypothesis import strategies as st

import jitflow as jf

STEPS = {
    "mix": lambda m, a, b, v: (a * 3 + b, b, v),
    "swap": lambda m, a, b, v: (b, a, v),
    "halve": lambda m, a, b, v: (a // 2, b + 1, v),
    "scale": lambda m, a, b, v: (a, b, v * 0.5 + m.to_float(a % 5)),
    "flip": lambda m, a, b, v: (a, b, v[::-1] - v * 0.25),
    "grow": lambda m, a, b, v: (a, b, m.concat([v, v[:1] + 1.0])[-6:]),
    "measure": lambda m, a, b, v: (a + m.size(v), b, v),
    "tally": lambda m, a, b, v: (a, m.tally(a % 7), v),
}

programs = st.recursive(
    st.sampled_from(sorted(STEPS)),
    lambda inner: st.one_of(
        st.tuples(st.just("then"), inner, inner),
        st.tuples(st.just("cond"), st.integers(2, 3), inner, inner),
        st.tuples(st.just("loop"), st.integers(2, 4), st.sampled_from([1, 2, 10]), inner),
    ),
    max_leaves=8,
)
looping_programs = st.tuples(st.just("loop"), st.just(4), st.sampled_from([1, 3]), programs)


def run_program(program, machine, state):
    if isinstance(program, str):
        return STEPS[program](machine, *state)
    if program[0] == "then":
        return run_program(program[2], machine, run_program(program[1], machine, state))
    if program[0] == "cond":
        _, modulus, if_true, if_false = program
        branches = [lambda part=part: run_program(part, machine, state) for part in (if_true, if_false)]
        return machine.cond(state[0] % modulus < 1, *branches)
    _, modulus, parallel_iterations, body = program
    trips, invariant = state[1] % modulus, state[0] % 3

    def step(i, a, b, v):
        return (i + 1, *run_program(body, machine, (a + invariant, b, v)))

    return tuple(machine.while_loop(lambda i, *_: i < trips, step, (np.int32(0), *state), parallel_iterations)[1:])


class InPython:
    concat = staticmethod(np.concatenate)
    to_float = np.float32

    def __init__(self):
        self.total = np.int32(0)

    def size(self, v):
        return np.int32(v.size)

    def tally(self, amount):
        self.total += amount
        return self.total

    def cond(self, predicate, if_true, if_false):
        return if_true() if predicate else if_false()

    def while_loop(self, test, body, state, _):
        while test(*state):
            state = body(*state)
        return state


class InGraph:
    cond, while_loop, size = staticmethod(jf.cond), staticmethod(jf.while_loop), staticmethod(jf.size)

    def __init__(self):
        self.total = jf.Variable(0, name="total")

    def concat(self, parts):
        return jf.concat(parts, 0)

    def to_float(self, x):
        return jf.cast(x, jf.float32)

    def tally(self, amount):
        return self.total.assign_add(amount)
