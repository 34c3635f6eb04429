"""Greedy decoding as a stream: the reader gets each token as it is made, and leaving the loop stops the work.

    python examples/decoding.py

The recurrent network has random weights, so its text means nothing.
"""

import asyncio
import string
from contextlib import aclosing

import numpy as np

import jitflow as jf

ALPHABET = "." + string.ascii_lowercase
HIDDEN = 64
_generator = np.random.default_rng(1)
EMBEDDING = _generator.standard_normal((len(ALPHABET), HIDDEN))
RECURRENCE = _generator.standard_normal((HIDDEN, HIDDEN)) / 8
READOUT = _generator.standard_normal((HIDDEN, len(ALPHABET)))


def advance(state, token):
    return np.tanh(EMBEDDING[token] + state @ RECURRENCE)


@jf.function
async def decode(prompt, most):
    state = np.zeros(HIDDEN)
    for token in prompt:
        state = advance(state, token)
    for _ in range(most):
        token = np.argmax(state @ READOUT)
        if token == 0:  # the full stop
            return
        yield token
        state = advance(state, token)


async def main():
    async with aclosing(decode(np.array([ALPHABET.index(letter) for letter in "flow"]), 60)) as tokens:
        async for token in tokens:
            print(ALPHABET[token], end="", flush=True)
    print()


if __name__ == "__main__":
    asyncio.run(main())
