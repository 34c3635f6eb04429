"""A user's program, which `.ci/check_packages.py` gives to `mypy --strict` beside the installed package.

Each `type: ignore` marks a mistake that the checker must find, since it reports those that it does not need.
"""

from typing import Any, assert_type

import numpy as np

import jitflow as jf


@jf.op(jf.float32, shape=[4])
async def embed(document_id: int) -> list[int]:
    return [document_id] * 4


@jf.elementwise
def doubled(x: float) -> float:
    return 2 * x


async def main() -> None:
    with jf.Graph() as graph, jf.name_scope("layer"), jf.device("/cpu:0"):
        x = jf.placeholder(np.float32, [None, 4], name="x")
        weights = jf.Variable(jf.random.normal([4, 2], stddev=0.1))
        logits = assert_type(jf.nn.relu(features=x @ weights + embed(1)[:2]), jf.Tensor)
        loss = assert_type(jf.reduce_mean(1 - doubled(logits) ** 2, axis=None), jf.Tensor)
        step = assert_type(jf.train.Adam(0.1).minimize(loss), jf.Node)
        assert_type(2 * x - weights[0, 0] > 0, jf.Tensor)
        assert_type(jf.math.top_k(logits).indices, jf.Tensor)
        assert_type(jf.raw_ops.Split(axis=1, value=x, num_split=2), list[jf.Tensor])
        assert_type(jf.raw_ops.TopKV2(input=x, k=1).values, jf.Tensor)
        assert_type(jf.TensorArray(jf.float32, 2).write(0, x).stack(), jf.Tensor)
    async with jf.Session(graph, jit="off") as session:
        train = assert_type(session.make_callable([loss, step], [x]).with_options(timeout=1), jf.GraphCallable)
        await train(np.ones((3, 4)))
    async with await jf.load_model("model") as model:
        assert_type(await model(x=1), dict[str, Any])


def mistakes(x: jf.Tensor) -> None:
    jf.reduce_summ(x)  # type: ignore[attr-defined]
    jf.reduce_sum(x, keep_dims=True)  # type: ignore[call-arg]
    jf.nn.gather(x, 0)  # type: ignore[attr-defined]
    jf.nn.conv2d(x, x, strides=1)  # type: ignore[call-arg]
    jf.cast(x, 32)  # type: ignore[arg-type]
    jf.raw_ops.Tile(input=x)  # type: ignore[call-arg]
    jf.raw_ops.Tiles(input=x)  # type: ignore[attr-defined]
    jf.Session(x.graph, threads="2")  # type: ignore[arg-type]
    x.numpy()  # type: ignore[attr-defined]
