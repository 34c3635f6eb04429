import shutil

import numpy as np
import pytest

import jitflow as jf
from jitflow.errors import DataLossError, InvalidArgumentError, NotFoundError, UnimplementedError
from jitflow.formats.checkpoint.writing import write_checkpoint
from tests.support.models import affine_graph, meta_graph, signature, write_saved_model, write_training_checkpoint
from tests.support.sketch import Sketch


async def answer(path, **options):
    """What the affine model gives for 10."""
    async with await jf.load_model(path, jit="off", **options) as model:
        (result,) = (await model([10])).values()
        return result.item()


async def test_a_saved_model_is_called_by_its_keys(tmp_path):
    async with await jf.load_model(write_saved_model(tmp_path), jit="off") as model:
        assert (await model(value=[1, 2]))["result"].tolist() == [3, 5]
        assert (await model.signatures["serving_default"](value=[0]))["result"].tolist() == [1]
        assert (model.inputs["value"].shape, model.outputs["result"].name) == ((None,), "y:0")
        with pytest.raises(KeyError, match="it has serving_default"):
            model.signatures["other"]
        with pytest.raises(InvalidArgumentError, match="value"):
            await model(x=[1])


async def test_with_no_signature_savers_and_gradients_are_left_out(tmp_path):
    async with await jf.load_model(write_training_checkpoint(tmp_path / "m"), jit="off") as model:
        assert (list(model.inputs), list(model.outputs), list(model.signatures)) == (["x"], ["y"], [])
        await model.session.run([], targets=["train"])
        assert (await model(x=[1]))["y"].tolist() == [5]


async def test_a_graph_def_with_a_loop_has_one_output(tmp_path):
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [None], name="x")
        jf.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, x * jf.Variable(2.0)), [0, x])[1] + 1
    jf.write_graph_def(graph.to_graph_def(), tmp_path / "graph.pbtxt")
    assert await answer(tmp_path / "graph.pbtxt") == await answer(tmp_path) == 81


@pytest.mark.parametrize("path", ["", "12", "12/saved_model.pb", "12/variables", "12/variables/variables.index"])
async def test_any_path_to_a_saved_model_will_do(tmp_path, path):
    write_saved_model(tmp_path / "9", scale=9)
    write_saved_model(tmp_path / "12", scale=12)
    (tmp_path / "13" / "variables").mkdir(parents=True)
    assert await answer(tmp_path / path) == 121


@pytest.mark.parametrize(
    "path", ["", "m.ckpt-12", "m.ckpt-12.index", "m.ckpt-12.meta", "m.ckpt-12.data-00000-of-00001"]
)
async def test_any_path_to_a_checkpoint_will_do(tmp_path, path):
    for step in (9, 12):
        write_training_checkpoint(tmp_path / f"m.ckpt-{step}", scale=step)
    assert await answer(tmp_path / path) == 121


async def test_the_checkpoint_file_picks_among_those_in_its_own_folder(tmp_path):
    for step in (9, 12):
        write_training_checkpoint(tmp_path / "run" / f"m-{step}", scale=step)
    elsewhere = write_training_checkpoint(tmp_path / "m-9", scale=0)
    (tmp_path / "run" / "checkpoint").write_text(f'model_checkpoint_path: "{elsewhere}"\nother: 1\n')
    assert await answer(tmp_path / "run") == await answer(tmp_path / "run" / "checkpoint") == 91


async def test_a_signature_may_give_one_tensor_two_keys(tmp_path):
    meta = meta_graph(signature_def={"twice": signature({"a": "x:0", "b": "x:0"}, {"y": "y:0"})})
    async with await jf.load_model(write_saved_model(tmp_path, meta), jit="off") as model:
        assert (await model(a=[1], b=[2]))["y"] == 5


async def test_tags(tmp_path):
    scaled = {"only": signature({"value": "x:0"}, {"result": "scaled:0"})}
    write_saved_model(tmp_path, meta_graph(tags=("train", "gpu"), signature_def=scaled), meta_graph())
    assert (await answer(tmp_path), await answer(tmp_path, tags=["gpu", "train"])) == (21, 20)
    with pytest.raises(NotFoundError, match=r"\['train', 'gpu'\], \['serve'\]"):
        await answer(tmp_path, tags="train")


async def test_a_signature_that_cannot_run_hinders_no_other(tmp_path):
    graph = affine_graph()
    graph.add("odd", "Oddity", "x")
    meta = meta_graph(graph)
    meta.signature_def["odd"].MergeFrom(signature({"x": "x:0"}, {"y": "odd:0"}))
    async with await jf.load_model(write_saved_model(tmp_path, meta), jit="off") as model:
        assert (await model(value=[1]))["result"] == 3
        with pytest.raises(UnimplementedError, match="Oddity"):
            await model.signatures["odd"](x=[1])


async def test_what_a_checkpoint_lacks_or_has_wrong_is_named(tmp_path):
    prefix = write_saved_model(tmp_path) / "variables" / "variables"
    write_checkpoint(prefix, {"a": np.float32(1)})
    with pytest.raises(NotFoundError, match=r"lacks these variables: 'shift'$"):
        await answer(tmp_path)
    for wrong in (np.float64(1), np.ones(2, np.float32)):
        write_checkpoint(prefix, {"a": wrong, "b": np.float32(1)})
        with pytest.raises(InvalidArgumentError, match="'scale'"):
            await answer(tmp_path)
    shutil.rmtree(prefix.parent)
    with pytest.raises(NotFoundError, match=r"variables\.index.*'scale', 'shift'"):
        await answer(tmp_path)


@pytest.mark.parametrize("name", ["saved_model.pb", "variables/variables.index", "variables/variables.data*"])
async def test_a_truncated_or_unfetched_file_is_named(tmp_path, name):
    (path,) = write_saved_model(tmp_path).glob(name)
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(DataLossError, match=path.name):
        await answer(tmp_path)
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 8\n")
    with pytest.raises(InvalidArgumentError, match=f"{path.name} is a Git LFS pointer"):
        await answer(tmp_path)


@pytest.mark.parametrize(
    "name, start, advice",
    [
        ("m.h5", b"\x89HDF\r\n\x1a\n", r"Keras HDF5.*model\.export"),
        ("m.keras", b"PK\3\4" + bytes(26) + b"metadata.json", r"\.keras.*model\.export"),
        ("m.tflite", b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        ("m.ort", b"\x14\0\0\0ORTM", r"ONNX Runtime's own format.*\.onnx"),
    ],
)
async def test_other_kinds_of_model_are_recognised(tmp_path, name, start, advice):
    (tmp_path / name).write_bytes(start + bytes(100))
    for path in (tmp_path / name, tmp_path):
        with pytest.raises(InvalidArgumentError, match=advice):
            await jf.load_model(path)


async def test_a_path_with_no_model(tmp_path):
    write_checkpoint(tmp_path / "weights" / "w", {})
    for name, problem in [("absent", "no model"), ("", "holds no"), ("weights", "only values")]:
        with pytest.raises(NotFoundError, match=problem):
            await jf.load_model(tmp_path / name)


@pytest.mark.parametrize("is_applied", [False, True])
async def test_a_dense_hash_table_is_restored(tmp_path, is_applied):
    graph, longs = Sketch(), {"dtype": jf.int64}
    graph.feed("x", (None,), jf.int64)
    graph.const("empty", -1, **longs)
    graph.const("deleted", -2, **longs)
    graph.add("table", "MutableDenseHashTableV2", "empty", "deleted", value_dtype=jf.int64)
    graph.add("y", "LookupTableFindV2", "table", "x", "empty")
    graph.feed("save/path", (), jf.string)
    graph.const("save/names", [b"keys", b"values"], dtype=jf.string)
    graph.const("save/slices", [b"", b""], dtype=jf.string)
    graph.add("save/read", "RestoreV2", "save/path", "save/names", "save/slices", dtypes=(jf.int64,) * 2)
    graph.add(
        "save/restore_all", "LookupTableImportV2", "table", "save/read:0", "save/read:1", Tin=jf.int64, Tout=jf.int64
    )
    write_saved_model(tmp_path, meta_graph(graph))
    buckets = {"keys": np.int64([[-1], [3]]), "values": np.int64([[0], [30]])}
    write_checkpoint(tmp_path / "variables" / "variables", buckets)
    async with await jf.load_model(tmp_path, jit="off") as model:
        if is_applied:
            with jf.Graph() as outer:
                tensors = model.apply(value=np.int64([3, 4]))
            async with jf.Session(outer, jit="off") as session:
                found = await session.run(tensors)
        else:
            found = await model(value=[3, 4])
    assert found["result"].tolist() == [30, -1]
