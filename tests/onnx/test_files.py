"""External data, and files that are damaged or hostile."""

import sys

import numpy as np
import onnx
import pytest

import jitflow as jf
from jitflow.errors import DataLossError, InvalidArgumentError, NotFoundError, OpError, UnimplementedError
from tests.support.onnx_models import floats, parsed, saved

PRODUCT = "g (float[1, 30] x) => (float[1, 20] y) { y = MatMul (x, w) }"
W, X = floats(30, 20), floats(1, 30)
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


def with_external_data(folder, **entries):
    folder.mkdir(exist_ok=True)
    model = parsed(PRODUCT, w=W)
    (tensor,) = model.graph.initializer
    (folder / "data").write_bytes(bytes(8) + tensor.raw_data)
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in ({"location": "data", "offset": 8, "length": W.nbytes} | entries).items():
        tensor.external_data.add(key=key, value=str(value))
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


async def assert_multiplies(path):
    async with await jf.load_model(path, jit="off") as model:
        np.testing.assert_allclose((await model(x=X))["y"], X @ W, atol=1e-4)


async def test_external_data_is_read_also_through_the_links_of_a_cache(tmp_path):
    await assert_multiplies(with_external_data(tmp_path / "blobs"))
    (tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "data"):
        (tmp_path / "snapshot" / name).symlink_to(tmp_path / "blobs" / name)
    await assert_multiplies(tmp_path / "snapshot")


async def test_the_newest_of_numbered_versions_is_opened(tmp_path):
    with_external_data(tmp_path / "2", offset=0)
    with_external_data(tmp_path / "10")
    await assert_multiplies(tmp_path)


@pytest.mark.parametrize("location", ["../other/data", "..\\other\\data", "{root}/other/data", "link"])
async def test_external_data_must_be_inside_the_folder(tmp_path, location):
    with_external_data(tmp_path / "other")
    path = with_external_data(tmp_path / "model", location=location.format(root=tmp_path))
    (path.parent / "link").symlink_to(tmp_path / "other" / "data")
    with pytest.raises(InvalidArgumentError, match="outside the model's folder"):
        await jf.load_model(path)


@pytest.mark.parametrize(
    ("entries", "error", "cause"),
    [
        ({"location": "gone"}, NotFoundError, "no file .*gone"),
        ({"location": "pointer"}, InvalidArgumentError, "Git LFS"),
        ({"offset": 12}, DataLossError, "data is cut short"),
        ({"offset": -4}, DataLossError, "data is cut short"),
        ({"length": 1 << 70}, DataLossError, "data is cut short"),
        ({"length": 40}, DataLossError, "'w' does not hold"),
        ({"offset": "many"}, DataLossError, "'w' does not hold"),
    ],
)
async def test_bad_external_data_is_named(tmp_path, entries, error, cause):
    (tmp_path / "pointer").write_bytes(POINTER)
    with pytest.raises(error, match=cause):
        await jf.load_model(with_external_data(tmp_path, **entries))


async def test_a_file_that_is_cut_short_anywhere_is_refused(tmp_path):
    path = saved(tmp_path, PRODUCT, w=W[:2, :2])
    data = path.read_bytes()
    for length in range(data.index(b"com.microsoft") - 4):
        path.write_bytes(data[:length])
        with pytest.raises(DataLossError, match=r"model\.onnx.*truncated"):
            await jf.load_model(path)


async def test_damaged_bytes_give_jitflows_errors(tmp_path):
    text = """g (float[1, 2, 4] x) => (float y) {
        c = Conv <pads = [1, 1], strides = [2]> (x, w)
        k = Constant <value_ints = [1]> ()
        y = ReduceSum (c, k)
    }"""
    path, random, refused = saved(tmp_path, text, w=floats(1, 2, 1)), np.random.default_rng(1), 0
    data = np.frombuffer(path.read_bytes(), np.uint8)
    for place in range(len(data)):
        path.write_bytes(np.where(np.arange(len(data)) == place, random.integers(256), data).astype(np.uint8))
        try:
            await (await jf.load_model(path, jit="off")).close()
        except OpError:
            refused += 1
    assert refused > len(data) // 3


@pytest.mark.parametrize("dims", [[1 << 40, 1 << 40], [-1, 4], [1 << 40], [0, 1 << 62]])
async def test_a_size_that_the_data_does_not_have_is_refused(tmp_path, dims):
    model = parsed(PRODUCT, w=W)
    model.graph.initializer[0].dims[:] = dims
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(DataLossError, match=r"'w' (has the shape .* overflows|does not hold)"):
        await jf.load_model(tmp_path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("g (float x) => (float b) { a = Add (x, b) b = Neg (a) }", "has a cycle"),
        ("g (float x) => (float a) { a = Add (x, ghost) }", "nothing gives the value 'ghost'"),
        ("g (float x) => (float a) { a = Neg (x) a = Abs (x) }", "two nodes give the value 'a'"),
        ("g (float x, int32 k) => (float a) { [sum] a = Add (x, k) }", r"'sum' \(Add\).*float32, int32"),
        ("g (float[4294967296, 4294967296] x) => (float a) { a = Neg (x) }", "'x' .* overflows"),
        (
            """g (float x) => (float y) { y = custom.Again (x) }
            <domain: "custom", opset_import: ["custom" : 1]> Again (a) => (b) { b = custom.Again (a) }""",
            "functions call themselves",
        ),
    ],
)
async def test_an_invalid_graph_is_refused_on_loading(tmp_path, text, cause):
    with pytest.raises(InvalidArgumentError, match=rf"model\.onnx: .*{cause}"):
        await jf.load_model(saved(tmp_path, text))


async def test_nodes_may_be_out_of_order(tmp_path):
    path = saved(tmp_path, "g (float x) => (float b) { b = Mul (a, a) a = Add (x, x) }")
    async with await jf.load_model(path, jit="off") as model:
        assert (await model(x=3))["b"] == 36


async def test_opsets_beyond_the_known_ones(tmp_path):
    with pytest.raises(UnimplementedError, match="opset 999"):
        await jf.load_model(saved(tmp_path, PRODUCT, 999, w=W))
    await assert_multiplies(saved(tmp_path, PRODUCT, 6, w=W))


async def test_a_git_lfs_pointer_is_recognised(tmp_path):
    (tmp_path / "model.onnx").write_bytes(POINTER)
    with pytest.raises(InvalidArgumentError, match="git lfs pull"):
        await jf.load_model(tmp_path / "model.onnx")


async def test_without_the_extra_the_error_says_what_to_install(tmp_path, monkeypatch):
    path = saved(tmp_path, PRODUCT, w=W)
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "jitflow.formats.onnx.models", raising=False)
    with pytest.raises(UnimplementedError, match=r"pip install 'jitflow\[onnx\]'"):
        await jf.load_model(path)
