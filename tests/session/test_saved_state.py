"""Tables, queues, random streams and the other state, through checkpoints and exports."""

import numpy as np
import pytest

import jitflow as jf
from jitflow import errors, protos
from jitflow.formats.checkpoint import open_checkpoint
from jitflow.formats.checkpoint.writing import write_checkpoint
from jitflow.formats.files import parse_text

raw = jf.raw_ops

TABLES = {
    "scalars": (lambda: raw.MutableHashTableV2(key_dtype=jf.int64, value_dtype=jf.float32), [1, 2], [5, 6]),
    "vectors": (
        lambda: raw.MutableHashTableOfTensorsV2(key_dtype=jf.string, value_dtype=jf.float32, value_shape=[2]),
        [b"a", b""],
        [[1, 2], [3, 4]],
    ),
    "dense": (
        lambda: raw.MutableDenseHashTableV2(
            empty_key=np.int64([0, 0]), deleted_key=np.int64([0, 1]), value_dtype=jf.float32, initial_num_buckets=4
        ),
        [[1, 2], [0, 2]],
        [5, 6],
    ),
}


class TableProgram:
    def __init__(self, kind):
        make, keys, self.values = TABLES[kind]
        self.missing = np.full_like(self.values, -1).tolist()
        with jf.Graph() as self.graph:
            table, keys = make(), jf.constant(keys, jf.string if kind == "vectors" else jf.int64)
            self.insert = raw.LookupTableInsertV2(table_handle=table, keys=keys, values=np.float32(self.values))
            self.remove = raw.LookupTableRemoveV2(table_handle=table, keys=keys)
            self.found = raw.LookupTableFindV2(table_handle=table, keys=keys, default_value=np.float32(self.missing[0]))


async def listed(session, tensor):
    return np.asarray(await session.run(tensor)).tolist()


@pytest.mark.parametrize("kind", TABLES)
async def test_a_checkpoint_holds_a_mutable_table(tmp_path, kind):
    program = TableProgram(kind)
    async with jf.Session(program.graph, jit="off") as first, jf.Session(program.graph, jit="off") as second:
        await first.save(tmp_path / "unused")
        await first.run(program.insert)
        await first.save(tmp_path / "full")
        await first.run(program.remove)
        for session in (first, second):
            await session.restore(tmp_path / "full")
            assert await listed(session, program.found) == program.values
            await session.restore(tmp_path / "unused")
            assert await listed(session, program.found) == program.missing


@pytest.mark.parametrize("kind", TABLES)
async def test_a_table_lasts_through_exports_of_built_loaded_and_applied_models(tmp_path, kind):
    program = TableProgram(kind)
    async with jf.Session(program.graph, jit="off") as session:
        await session.run(program.insert)
        await jf.save_model(session, tmp_path / "built", {}, {"found": program.found})
    async with await jf.load_model(tmp_path / "built", jit="off") as model:
        await jf.save_model(model.session, tmp_path / "loaded", {}, model.outputs)
    async with await jf.load_model(tmp_path / "loaded", jit="off") as model:
        with jf.Graph() as graph:
            outputs = model.apply()
    async with jf.Session(graph, jit="off") as session:
        await jf.save_model(session, tmp_path / "applied", {}, outputs)
    async with await jf.load_model(tmp_path / "applied", jit="off") as model:
        assert (await model())["found"].tolist() == program.values


async def test_a_checkpoint_with_no_manifest_sets_the_tables_that_it_has_and_no_more(tmp_path):
    program = TableProgram("scalars")
    write_checkpoint(tmp_path / "plain", {})
    contents = {"MutableHashTableV2-keys": np.int64([2]), "MutableHashTableV2-values": np.float32([9])}
    write_checkpoint(tmp_path / "saver", contents)
    async with jf.Session(program.graph, jit="off") as session:
        await session.run(program.insert)
        await session.restore(tmp_path / "plain")
        assert await listed(session, program.found) == program.values
        await session.restore(tmp_path / "saver")
        assert await listed(session, program.found) == [-1, 9]


async def test_state_that_does_not_fit_is_named_and_nothing_is_set(tmp_path):
    def graph_with(dtype, start):
        with jf.Graph() as graph:
            jf.Variable(start, name="w")
            jf.FIFOQueue(2, dtype, name="inbox").enqueue(1, name="put")
        return graph

    async with jf.Session(graph_with(jf.int32, 1), jit="off") as session:
        await session.run([], targets=["put"])
        await session.save(tmp_path / "model")
    async with jf.Session(graph_with(jf.float32, 2), jit="off") as session:
        with pytest.raises(errors.InvalidArgumentError, match="'inbox' cannot be restored"):
            await session.restore(tmp_path / "model")
        assert await session.run("w:0") == 2
        write_checkpoint(tmp_path / "model", {"w": np.int32(1), "_JITFLOW_RESOURCES": np.array(b"[1]", object)})
        with pytest.raises(errors.DataLossError, match="resources"):
            await session.restore(tmp_path / "model")


async def test_a_static_table_is_exported_as_it_was_filled(tmp_path):
    (tmp_path / "words").write_text("a\nb\n")
    with jf.Graph() as graph:
        table = raw.HashTableV2(key_dtype=jf.string, value_dtype=jf.int64, name="vocabulary")
        path = jf.constant(str(tmp_path / "words"))
        fill = raw.InitializeTableFromTextFileV2(table_handle=table, filename=path, key_index=-2, value_index=-1)
        found = raw.LookupTableFindV2(table_handle=table, keys=jf.constant(["b", "c"]), default_value=np.int64(-1))
    async with jf.Session(graph, jit="off") as session:
        with pytest.raises(errors.UnimplementedError, match="vocabulary"):
            await jf.save_model(session, tmp_path / "export", {}, {"found": found})
        await session.run(fill)
        await jf.save_model(session, tmp_path / "export", {}, {"found": found})
    async with await jf.load_model(tmp_path / "export", jit="off") as model:
        assert (await model())["found"].tolist() == [1, -1]


@pytest.mark.parametrize("jit", ["off", "fused"])
async def test_seeded_draws_go_on_from_a_checkpoint_and_others_stay_by_chance(tmp_path, jit):
    with jf.Graph() as graph:
        seeded, unseeded = jf.random.uniform([4], seed=1), jf.random.uniform([4])
    async with jf.Session(graph, jit=jit) as first, jf.Session(graph, jit=jit) as second:
        expected = []
        for step in range(2):
            await first.save(tmp_path / f"model-{step}")
            expected.append(await listed(first, [seeded, unseeded]))
        for session, step in [(second, 1), (first, 1), (first, 0), (second, 0)]:
            await session.restore(tmp_path / f"model-{step}")
            drawn = await listed(session, [seeded, unseeded])
            assert drawn[0] == expected[step][0] and drawn[1] != expected[step][1]


# A call that draws a seeded number, counts itself in a variable, and notes the count in a table. Only it makes those.
FUNCTION = """
node { name: "call" op: "StatefulPartitionedCall" attr { key: "f" value { func { name: "f" } } }
       attr { key: "Tin" value { list {} } } attr { key: "Tout" value { list { type: [DT_FLOAT, DT_INT64] } } } }
library { function {
  signature { name: "f" is_stateful: true
              output_arg { name: "draw" type: DT_FLOAT } output_arg { name: "size" type: DT_INT64 } }
  node_def { name: "shape" op: "Const" attr { key: "dtype" value { type: DT_INT32 } }
             attr { key: "value" value { tensor { dtype: DT_INT32 tensor_shape { dim {} } } } } }
  node_def { name: "uniform" op: "RandomUniform" input: "shape:output:0" attr { key: "seed" value { i: 3 } }
             attr { key: "T" value { type: DT_INT32 } } attr { key: "dtype" value { type: DT_FLOAT } } }
  node_def { name: "count" op: "VarHandleOp" attr { key: "shared_name" value { s: "count" } }
             attr { key: "dtype" value { type: DT_INT64 } } attr { key: "shape" value { shape {} } } }
  node_def { name: "next" op: "ResourceCountUpTo" input: "count:resource:0"
             attr { key: "T" value { type: DT_INT64 } } attr { key: "limit" value { i: 99 } } }
  node_def { name: "table" op: "MutableHashTableV2"
             attr { key: "key_dtype" value { type: DT_INT64 } } attr { key: "value_dtype" value { type: DT_INT64 } } }
  node_def { name: "insert" op: "LookupTableInsertV2" input: ["table:table_handle:0", "next:output:0", "next:output:0"]
             attr { key: "Tin" value { type: DT_INT64 } } attr { key: "Tout" value { type: DT_INT64 } } }
  node_def { name: "length" op: "LookupTableSizeV2" input: ["table:table_handle:0", "^insert"] }
  ret { key: "draw" value: "uniform:output:0" } ret { key: "size" value: "length:size:0" }
} }
"""
CALL = {"draw": "call:0", "size": "call:1"}


async def called_once(session):
    with session.graph:
        count = raw.VarHandleOp(dtype=jf.int64, shape=[], shared_name="count")
        start = raw.AssignVariableOp(resource=count, value=np.int64(0))
    await session.run(start)
    for node in (start, count.node):
        session.graph.remove_node(node)
    await session.run(CALL)


def function_session():
    return jf.Session(parse_text(FUNCTION, protos.GraphDef), jit="off")


async def test_the_state_inside_a_function_is_in_checkpoints(tmp_path):
    async with function_session() as first, function_session() as second, function_session() as third:
        await called_once(first)
        await first.save(tmp_path / "model")
        expected = await first.run(CALL)
        await second.restore(tmp_path / "model")
        await second.save(tmp_path / "again")  # before any run has made the table or the stream
        await third.restore(tmp_path / "again")
        await first.restore(tmp_path / "model")
        assert [await each.run(CALL) for each in (first, second, third)] == [expected] * 3 and expected["size"] == 2


async def test_the_state_inside_a_function_is_in_exports(tmp_path):
    async with function_session() as session:
        await called_once(session)
        await jf.save_model(session, tmp_path / "first", {}, CALL)
        expected = [await session.run(CALL) for _ in range(3)]
    async with await jf.load_model(tmp_path / "first", jit="off") as model:
        assert await model() == expected[0]
        await jf.save_model(model.session, tmp_path / "second", {}, model.outputs)
    async with await jf.load_model(tmp_path / "second", jit="off") as model:
        with jf.Graph() as graph:
            outputs = model.apply()
    async with jf.Session(graph, jit="off") as session:
        assert await session.run(outputs) == expected[1]
        await jf.save_model(session, tmp_path / "third", {}, outputs)
    async with await jf.load_model(tmp_path / "third", jit="off") as model:
        assert await model() == expected[2]


async def test_a_generator_goes_on_from_an_export(tmp_path):
    with jf.Graph() as graph:
        state = jf.Variable(np.int64([0, 0, 7]), trainable=False)
        draw = raw.StatefulUniform(resource=state.handle, algorithm=np.int64(1), shape=[2])
    async with jf.Session(graph, jit="off") as session:
        await session.run(draw)
        await jf.save_model(session, tmp_path, {}, {"draw": draw})
        async with await jf.load_model(tmp_path, jit="off") as model:
            assert (await model())["draw"].tolist() == await listed(session, draw)


async def test_a_queues_elements_are_in_a_checkpoint_and_refused_by_an_export(tmp_path):
    items = [[np.float32(1), b"a"], [np.ones((2, 0), np.float32), [b"b", b""]], [np.float32([[2], [3]]), b"c"]]
    with jf.Graph() as graph:
        queue = jf.FIFOQueue(3, [jf.float32, jf.string], name="inbox")
        puts, take, size = list(map(queue.enqueue, items)), queue.dequeue(), queue.size()
    async with jf.Session(graph, jit="off") as first, jf.Session(graph, jit="off") as second:
        await jf.save_model(first, tmp_path / "empty", {}, {"size": size})
        for put in puts:
            await first.run(put)
        await first.save(tmp_path / "model")
        with pytest.raises(errors.UnimplementedError, match="'inbox' holds elements"):
            await jf.save_model(first, tmp_path / "full", {}, {"size": size})
        await second.run(puts[2])
        await second.restore(tmp_path / "model")
        for item in items:
            np.testing.assert_equal([np.asarray(each).tolist() for each in await second.run(take)], item)
        assert await second.run(size) == 0


async def test_a_seeded_shuffling_queue_goes_on_in_the_same_order(tmp_path):
    with jf.Graph() as graph:
        queue = raw.RandomShuffleQueueV2(component_types=[jf.int32], shapes=[[]], seed=1)
        fill = raw.QueueEnqueueManyV2(handle=queue, components=[jf.range(30)])
        (take,) = raw.QueueDequeueManyV2(handle=queue, n=10, component_types=[jf.int32])
    async with jf.Session(graph, jit="off") as first, jf.Session(graph, jit="off") as second:
        await first.run(fill)
        await first.run(take)
        await first.save(tmp_path / "model")
        await second.restore(tmp_path / "model")
        assert await listed(second, take) == await listed(first, take)


async def test_a_session_tensor_keeps_its_handle(tmp_path):
    with jf.Graph() as graph:
        x, handle = jf.placeholder(jf.int32), jf.placeholder(jf.string, [])
        keep, kept = raw.GetSessionHandle(value=x), raw.GetSessionTensor(handle=handle, dtype=jf.int32)
    async with jf.Session(graph, jit="off") as first, jf.Session(graph, jit="off") as second:
        handles = [await first.run(keep, {x: 1})]
        await first.save(tmp_path / "model")
        await second.restore(tmp_path / "model")
        handles.append(await second.run(keep, {x: 2}))
        assert [await second.run(kept, {handle: each}) for each in handles] == [1, 2]


@pytest.mark.parametrize("holder", ["queue", "variable"])
async def test_a_list_is_refused_in_the_name_of_its_holder(tmp_path, holder):
    with jf.Graph() as graph:
        items = raw.TensorListFromTensor(tensor=[1.0], element_shape=np.int32([]))
        if holder == "queue":
            put = jf.FIFOQueue(1, jf.variant, name="lists").enqueue([items])
        else:
            put = raw.AssignVariableOp(resource=raw.VarHandleOp(dtype=jf.variant, shape=[], name="lists"), value=items)
    async with jf.Session(graph, jit="off") as session:
        await session.run(put)
        with pytest.raises(errors.UnimplementedError, match="'lists' cannot be saved"):
            await session.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


async def test_a_graph_of_only_variables_has_only_those_in_its_checkpoint(tmp_path):
    with jf.Graph() as graph:
        jf.Variable(jf.random.normal([2]), name="w")
    async with jf.Session(graph, jit="off") as session:
        await session.save(tmp_path / "model")
    assert list(open_checkpoint(tmp_path / "model").tensors) == ["w"]
