"""Train a recurrent network on sequences of varying length, to at least 95% accuracy on new ones.

A sequence is a string of letters. Its label says whether the last `a` comes after the last `b`. Each batch's loop runs
for as many steps as its longest sequence has.
"""

import asyncio

import numpy as np

import jitflow as jf

LETTERS, WIDTH, BATCH, LONGEST, STEPS = 4, 12, 32, 12, 80


def make_batch(random, size):
    letters = random.integers(0, LETTERS, (LONGEST, size))
    lengths = random.integers(1, random.integers(4, LONGEST + 1) + 1, size)
    texts = ["".join("abcd"[k] for k in column[:n]) for column, n in zip(letters.T, lengths, strict=True)]
    return letters, lengths, [int(text.rfind("a") > text.rfind("b")) for text in texts]


def classify(letters, lengths, random):
    embedding = jf.Variable(random.normal(0, 0.5, (LETTERS, WIDTH)), jf.float32, "embedding")
    recurrent = jf.Variable(np.eye(WIDTH) * 0.8, jf.float32, "recurrent")
    readout = jf.Variable(np.zeros((WIDTH, 2)), jf.float32, "readout")

    def step(t, state):
        updated = jf.tanh(jf.gather(embedding, letters[t]) + state @ recurrent)
        return t + 1, jf.where((t < lengths)[:, None], updated, state)

    longest, start = jf.reduce_max(lengths), jf.zeros([jf.size(lengths), WIDTH])
    return jf.while_loop(lambda t, _: t < longest, step, (0, start))[1] @ readout


async def main(jit="auto"):
    random = np.random.default_rng(0)
    with jf.Graph() as graph:
        feeds = letters, lengths, labels = [jf.placeholder(jf.int32, shape) for shape in ([None, None], [None], [None])]
        logits = classify(letters, lengths, random)
        loss = jf.reduce_mean(jf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits))
        step = jf.train.Adam(0.03).minimize(loss)
        accuracy = jf.reduce_mean(jf.cast(jf.argmax(logits, 1, jf.int32) == labels, jf.float32))
    async with jf.Session(graph, jit=jit) as session:
        for _ in range(STEPS):
            await session.run(step, dict(zip(feeds, make_batch(random, BATCH), strict=True)))
        return await session.run(accuracy, dict(zip(feeds, make_batch(random, 1000), strict=True)))


if __name__ == "__main__":
    print(f"accuracy on 1,000 new sequences: {asyncio.run(main()):.1%}")
