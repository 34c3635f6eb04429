"""What only the stand-ins can show: the libraries' arguments, memory that runs out, and what is left after closing."""

import gc
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import jitflow as jf
from jitflow.cli import main
from jitflow.cuda.driver import Driver
from jitflow.native.loader import LOADER
from tests.cuda.gpu_graphs import check, varied
from tests.support.gpu_arrays import address_of, on_gpu
from tests.support.gpu_ops import GPU
from tests.support.rewrites import normal
from tests.support.waiting import until


def layers(x):
    images = jf.nn.conv2d(x, normal(3, 2, 2, 3), (1, 2, 1, 1), "SAME")
    y = jf.nn.relu(jf.reshape(images, [-1, 3]) @ normal(3, 5) + normal(5))
    return [y, *jf.gradients(y * y, [x])]


async def test_a_bias_and_a_relu_are_the_librarys_and_float32_is_not_narrowed(stand_in):
    before, stand_in.cublasLt.used_tensor_cores[:], stand_in.cudnn.used_tensor_cores[:] = (
        stand_in.driver.kernels_run,
        [],
        [],
    )
    await check(lambda x: [jf.nn.relu(x @ normal(3, 5) + normal(5))], *varied(2, 4, 3))
    assert stand_in.driver.kernels_run == before
    await check(layers, *varied(2, 4, 5, 2))
    assert set(stand_in.cublasLt.used_tensor_cores) == set(stand_in.cudnn.used_tensor_cores) == {False}


async def test_16_bit_products_use_the_tensor_cores(stand_in):
    def build(x):
        half = jf.cast(x, jf.float16)
        return [jf.cast(jf.nn.conv2d(half @ half + half, half, 1, "VALID"), jf.float32)]

    await check(build, [np.eye(24, dtype=np.float32)[None, None]])
    assert stand_in.cublasLt.used_tensor_cores[-1]
    assert stand_in.cudnn.used_tensor_cores[-1]


async def test_what_the_libraries_refuse_is_computed_without_them(stand_in):
    stand_in.cublasLt.takes_work = stand_in.cudnn.takes_work = False
    await check(layers, *varied(2, 4, 5, 2))


async def test_a_missing_library_is_named(stand_in):
    stand_in.missing.add("cudnn")
    with pytest.warns(jf.errors.FallbackWarning, match="cuDNN .* is not installed"):
        assert "cuDNN" in await check(layers, *varied(2, 4, 5, 2))


async def closed():
    await until(lambda: gc.collect() >= 0 and not any(each.name == "jitflow-gpu" for each in threading.enumerate()))


async def test_a_session_works_after_running_out_of_memory_and_closing_frees_everything(stand_in):
    await closed()
    driver = stand_in.driver
    before = dict(driver.memory.live), set(driver.pinned), set(driver.objects)
    driver.memory.limit = sum(driver.memory.live.values()) + (1 << 20)
    with jf.Graph() as graph:
        size = jf.placeholder(jf.int32, [])
        y = jf.reduce_max(jf.cumsum(jf.ones([2, 2]) @ jf.fill([2, size], 2.0), 0)) * jf.Variable(1.0)
    async with jf.Session(graph, device=GPU) as session:
        for fed in (30_000, 30_000, 30_000, 300_000, 40_000, 40_000, 50_000):
            if fed < 100_000:
                assert await session.run(y, {size: fed}) == 8
            else:
                with pytest.raises(jf.errors.ResourceExhaustedError, match="bytes for GPU 0"):
                    await session.run(y, {size: fed})
    await closed()
    assert (driver.memory.live, set(driver.pinned), set(driver.objects)) == before
    assert not stand_in.cublasLt.objects


async def test_many_shapes_keep_only_a_few_graphs(stand_in):
    with jf.Graph() as graph:
        y = jf.exp(x := jf.placeholder(jf.float32, [None]))
    async with jf.Session(graph, device=GPU) as session:
        for size in np.repeat(np.arange(1, 80), 3):
            assert (await session.run(y, {x: np.zeros(size)})).sum() == size
        assert sum(kind == "executable graph" for kind, _ in stand_in.driver.objects.values()) <= 32


async def test_warming_up_compiles_every_kernel(stand_in, monkeypatch):
    with jf.Graph() as graph:
        y = jf.nn.softmax(jf.atan(x := jf.placeholder(jf.float32, [None, 3])) * jf.Variable(normal(3)))
    async with jf.Session(graph, device=GPU) as session:
        await (run := session.make_callable(y, [x])).warm_up(normal(2, 3))
        known, needed, load = set(LOADER._futures), [], Driver._load
        monkeypatch.setattr(
            Driver, "_load", lambda self, kernel: needed.append(kernel.unit(self.capability)) or load(self, kernel)
        )
        await run(normal(2, 3))
    assert needed
    assert known.issuperset(needed)


async def test_dlpack_arrays_go_in_and_out_where_they_lie(stand_in):
    with jf.Graph() as graph:
        y = (x := jf.placeholder(jf.float32, [2, 3])) * 2
    async with jf.Session(graph, device=GPU) as session:
        double, streams = session.make_callable(y, [x], fetch_devices={y: GPU}), []
        result = await double(normal(2, 3))

        def export(stream):
            streams.append(stream)
            return result.__dlpack__(stream=stream)

        again = await double(SimpleNamespace(__dlpack__=export, __dlpack_device__=result.__dlpack_device__))
        np.testing.assert_array_equal(again.copy_to_host(), normal(2, 3) * 4)
    assert streams == [1]
    from cuda.core.utils import StridedMemoryView

    view = StridedMemoryView.from_dlpack(result, stream_ptr=-1)  # NVIDIA's own reader
    assert (view.ptr, view.shape, view.dtype, view.device_id) == (address_of(result), (2, 3), np.float32, 0)


async def test_a_feed_is_read_after_the_work_on_its_stream(stand_in):
    fed, memory = on_gpu(np.zeros(4, np.float32)), stand_in.driver.memory
    stand_in.driver.stream(1).put(lambda: memory.view(address_of(fed), 16).view(np.float32).fill(3))
    fed.__cuda_array_interface__["stream"] = 1
    with jf.Graph() as graph:
        y = jf.reduce_sum(x := jf.placeholder(jf.float32, [4]))
    async with jf.Session(graph, device=GPU) as session:
        assert await session.run(y, {x: fed}) == 12


def test_the_command_line_takes_a_device(stand_in, tmp_path, capsys):
    with jf.Graph() as graph:
        jf.multiply(jf.placeholder(jf.float32, [2], name="x"), 21.0, name="y")
    jf.write_graph_def(graph.to_graph_def(), path := str(tmp_path / "model.pb"))
    before = stand_in.driver.kernels_run
    assert not main(["run", path, "--device", GPU, "--feed", "x=[1, 2]"])
    assert "42" in capsys.readouterr().out
    assert stand_in.driver.kernels_run == before + 1
