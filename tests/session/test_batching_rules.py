import asyncio
import contextvars

import numpy as np
import pytest

import jitflow as jf
from jitflow import errors
from jitflow import raw_ops as ops
from jitflow.build.core import apply_op
from jitflow.ops.batching.rules import ROW_NUMBER_RULES, RULES, SIZE_RULES
from jitflow.ops.batching.table import find_rule
from jitflow.ops.registry import find_op

ROW_COUNTS = (1, 2, 1)  # they add up to 4, as do a row's steps and its features
WEIGHTS = np.random.default_rng(0).standard_normal((4, 4), np.float32)
TENANT = contextvars.ContextVar("tenant", default=1.0)


def attention(x):
    batch, length = jf.shape(x)[0], jf.shape(x)[1]
    x = jf.concat([jf.tile(WEIGHTS[None, :1], [batch, 1, 1]), x[:, 1:]], 1)
    heads = jf.transpose(jf.reshape(jf.reshape(x, [batch * length, 4]) @ WEIGHTS, [batch, length, 2, 2]), [0, 2, 1, 3])
    mixed = jf.einsum("bhqk,bhkd->bqhd", jf.nn.softmax(jf.matmul(heads, heads, transpose_b=True)), heads)
    return jf.reshape(mixed, jf.shape(x))


def layer_norm_as_batch_norm(x):
    count = jf.reduce_prod(jf.shape(x)[:2])
    attrs = {"scale": jf.ones([count]), "offset": jf.zeros([count]), "mean": jf.zeros([0]), "variance": jf.zeros([0])}
    return jf.reshape(
        ops.FusedBatchNormV3(x=jf.reshape(x, [1, count, 4, 1]), data_format="NCHW", **attrs)[0], [-1, 4, 4]
    )


def dilated_convolution(x):
    spread = ops.SpaceToBatchND(input=x[..., None], block_shape=[2, 2], paddings=[[0, 0]] * 2)
    y = ops.Conv2D(input=spread, filter=WEIGHTS.reshape(2, 2, 1, 4), strides=[1] * 4, padding="SAME")
    return ops.BatchToSpaceND(input=y, block_shape=[2, 2], crops=[[0, 0]] * 2)


def transposed_convolution(x):
    attrs = {"filter": WEIGHTS.reshape(2, 2, 4, 1), "strides": [1, 2, 2, 1], "padding": "SAME"}
    return ops.Conv2DBackpropInput(input_sizes=jf.stack([jf.shape(x)[0], 8, 8, 4]), out_backprop=x[..., None], **attrs)


def recurrence(x):
    start = jf.zeros([jf.shape(x)[0], 4])
    states = jf.scan(lambda state, step: jf.tanh(state @ WEIGHTS + step), jf.transpose(x, [1, 0, 2]), start)
    return jf.reshape(states, [-1, 4])


def recurrence_with_tensor_arrays(x):
    source, flow = ops.TensorArrayV3(size=4, dtype=jf.float32)
    filled = ops.TensorArrayScatterV3(
        handle=source, indices=jf.range(4), value=jf.transpose(x, [1, 0, 2]), flow_in=flow
    )
    target, flow = ops.TensorArrayV3(size=4, dtype=jf.float32)

    def step(index, state, flow):
        state = jf.tanh(state + ops.TensorArrayReadV3(handle=source, index=index, flow_in=filled, dtype=jf.float32))
        return index + 1, state, ops.TensorArrayWriteV3(handle=target, index=index, value=state, flow_in=flow)

    *_, flow = jf.while_loop(lambda index, *_: index < 4, step, (0, jf.zeros_like(x[:, 0]), flow))
    return ops.TensorArrayGatherV3(handle=target, indices=jf.range(4), flow_in=flow, dtype=jf.float32)


def unused_statistics(x):
    mean = jf.reduce_mean(x, 0)
    variance = jf.reduce_mean(jf.square(x - mean), 0)
    return x / jf.cond(jf.constant(False), lambda: variance, lambda: jf.constant(WEIGHTS))


def text(x):
    words = ops.StringJoin(inputs=[ops.AsString(input=jf.cast(x[:, 0], jf.int32)), "!"])
    table = ops.MutableHashTableV2(key_dtype=jf.string, value_dtype=jf.int64)
    found = ops.LookupTableFindV2(table_handle=table, keys=words, default_value=np.int64(1))
    return jf.gather(jf.Variable(WEIGHTS), found + ops.StringToHashBucketFast(input=words, num_buckets=3))


def guarded_assertion(x, limit=100.0):
    holds = jf.reduce_all(x < limit)
    if_false, if_true = ops.Switch(data=holds, pred=holds)
    failure = ops.Assert(condition=if_false, data=[ops.Switch(data=x, pred=holds)[0]])
    with jf.control_dependencies([failure]):
        failed = jf.identity(if_false)
    with jf.control_dependencies([ops.Merge(inputs=[failed, if_true])[0]]):
        return x + 1


def last_step(x, column=0):
    columns = [jf.cast(jf.argmax(x[:, :, 0], 1), jf.int32)]
    columns.insert(column, jf.range(jf.shape(x)[0]))
    return jf.gather_nd(x, jf.stack(columns, 1))


def update_in_training(x):
    count = jf.Variable(0)
    return x + jf.cast(jf.cond(jf.shape(x)[0] < 0, lambda: count.assign_add(1), lambda: 0), jf.float32)


def fused_convolution(x):
    attrs = {"strides": (1, 1, 1, 1), "padding": "SAME"}
    y = ops.Conv(input=x[:, :, :, None, None], filter=WEIGHTS.reshape(4, 1, 1, 4), batch_dims=2, **attrs)[:, 0]
    inputs = [y, jf.constant(WEIGHTS.reshape(1, 1, 4, 4)), jf.constant(WEIGHTS[0])]
    return apply_op("_FusedConv2D", inputs, {"fused_ops": ("BiasAdd", "Relu"), **attrs}).outputs[0]


def dynamic_slices(x):
    start = jf.stack([0, jf.Variable(1).read_value(), 0])
    piece = ops.XlaDynamicSlice(input=x, start_indices=start, size_indices=jf.stack([jf.shape(x)[0], 2, 4]))
    return ops.XlaDynamicUpdateSlice(input=x, update=-piece, indices=[0, 3, 0])


def after(effect, x):
    with jf.control_dependencies([effect]):
        return x + 1


BATCHED = [
    attention,
    layer_norm_as_batch_norm,
    dilated_convolution,
    transposed_convolution,
    recurrence,
    recurrence_with_tensor_arrays,
    unused_statistics,
    text,
    guarded_assertion,
    last_step,
    fused_convolution,
    dynamic_slices,
    update_in_training,
    lambda x: jf.subtract(*jf.split(jf.concat([x, x * x], 0) @ WEIGHTS, 2)),
    lambda x: x + jf.floor(jf.random.uniform(jf.shape(x))),
    lambda x: after(ops.Assert(condition=jf.equal(jf.shape(x)[0], jf.shape(-x)[0]), data=[x]), x),
    lambda x: jf.elementwise(lambda a: a * a + 1)(x),
]
SINGLE = [
    ("Softmax", lambda x: jf.nn.softmax(x[:, 0, 0])),
    ("Mean", lambda x: x - jf.reduce_mean(x, 0)),
    ("Add", lambda x: x[:, 0] + WEIGHTS),
    ("MatMul", lambda x: jf.matmul(x[:, 0], x[:, 0], transpose_b=True)),
    ("Reshape", lambda x: jf.reshape(x, [4, -1, 4])[:, :, 0] + jf.reshape(x, [4, 4, 4])[0, 0, 0]),
    ("Cast", lambda x: x / jf.cast(jf.shape(x)[0], jf.float32)),
    ("Squeeze", lambda x: jf.squeeze(x)),
    ("Shape", lambda x: jf.shape(x)),
    ("Gather", lambda x: jf.gather(x, jf.zeros_like(x[:, 0, 0], jf.int32))),
    ("GatherNd", lambda x: last_step(x, column=1)),
    ("Cast", lambda x: jf.cast(jf.range(jf.shape(x)[0]), jf.float32)),
    ("AssignAddVariableOp", lambda x: after(jf.Variable(0).assign_add(1), x)),
    ("Switch", lambda x: jf.cond(jf.reduce_all(x < 2), lambda: x, lambda: -x)),
    ("RandomUniform", lambda x: x + jf.floor(jf.random.uniform(jf.shape(x), seed=1))),
    ("RandomUniform", lambda x: x + jf.floor(jf.random.uniform([]))),
    ("PrintV2", lambda x: after(ops.PrintV2(input="hello"), x)),
    ("FIFOQueue", lambda x: after(jf.FIFOQueue(100, [jf.int32]).enqueue([1]), x)),
    ("lambda", lambda x: jf.elementwise(lambda a: a * TENANT.get())(x)),
]


async def compared(build):
    """Check batched calls against single ones. Return how many runs they took, and what prevents batching."""
    rng = np.random.default_rng(1)
    calls = [rng.standard_normal((rows, 4, 4), np.float32) for rows in ROW_COUNTS]
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [None, None, 4])
        y = build(x)
    async with jf.Session(graph, jit="off") as session:
        f, trace = session.make_callable(y, [x]), jf.Trace()
        batched = f.with_options(trace=trace).batched(sum(ROW_COUNTS), 3600)
        alone = await asyncio.gather(*map(f, calls), return_exceptions=True)
        for got, wanted in zip(await asyncio.gather(*map(batched, calls), return_exceptions=True), alone, strict=True):
            if isinstance(wanted, errors.OpError):
                assert (type(got), str(got)) == (type(wanted), str(wanted))
            else:
                np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5, strict=True)
        (obstacle,) = await asyncio.gather(f.check_batching(calls[0]), return_exceptions=True)
    return trace.runs, obstacle


@pytest.mark.parametrize("build", BATCHED)
async def test_what_keeps_rows_apart_is_batched(build):
    assert await compared(build) == (1, None)


@pytest.mark.parametrize(("op", "build"), SINGLE)
async def test_what_mixes_rows_or_has_effects_runs_singly_and_is_named(op, build):
    _, obstacle = await compared(build)
    assert isinstance(obstacle, errors.InvalidArgumentError)
    assert f"node '{obstacle.node}' ({op}" in str(obstacle)


async def test_a_failed_assertion_fails_only_the_calls_at_fault():
    runs, obstacle = await compared(lambda x: guarded_assertion(x, 1.8))
    assert runs > 1
    assert obstacle is None


async def test_a_fed_flag_decides_which_branch_counts():
    with jf.Graph() as graph:
        x, training = jf.placeholder(jf.float32, [None]), jf.placeholder(jf.bool, [])
        mean = jf.reduce_mean(x, name="mean")
        y = x - jf.cond(training, lambda: mean, lambda: jf.constant(1.0))
    async with jf.Session(graph, jit="off") as session:
        f = session.make_callable(y, [x, training])
        await f.check_batching([1], False)
        with pytest.raises(errors.InvalidArgumentError, match="'mean'"):
            await f.check_batching([1], True)


def test_every_rule_is_for_a_defined_op():
    assert [name for name in RULES | SIZE_RULES | ROW_NUMBER_RULES if not find_op(name)] == []
    assert find_rule(find_op("Tanh"))
