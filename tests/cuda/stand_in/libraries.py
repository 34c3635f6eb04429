"""Stand-ins for cuBLASLt and cuDNN, with the signatures of their headers. NumPy does their work."""

import ctypes
import itertools
from ctypes import c_int, c_int64, c_uint64, c_void_p
from types import SimpleNamespace

import numpy as np

from tests.cuda.stand_in.driver import Api, put

REAL = [np.dtype("f4"), np.dtype("f8")]
WORKSPACE = 1000


class Library(Api):
    def __init__(self, driver):
        super().__init__(driver.lock, driver.violations)
        self.driver, self.takes_work, self.used_tensor_cores = driver, True, []
        self.exports = SimpleNamespace(**{name: self.export(name) for name in dir(self) if name.startswith("cu")})

    def export(self, name):
        """Return the function without its argument types, as a real library's is."""
        return ctypes.CFUNCTYPE(c_int)(ctypes.cast(self.function(name), c_void_p).value)

    def check(self, name):
        self.driver.check(name)

    def array(self, address, shape, dtype):
        return self.driver.memory.view(address, int(np.prod(shape)) * dtype.itemsize).view(dtype).reshape(shape)

    def queue(self, stream, work, dtype, one, zero, workspace, size):
        assert [np.frombuffer(ctypes.string_at(x, dtype.itemsize), dtype) for x in (one, zero)] == [1, 0]
        assert (workspace % 256, size) == (0, WORKSPACE)
        self.driver.stream(stream).put(lambda: self.driver.memory.view(workspace, size).fill(0xEE))
        self.driver.stream(stream).put(np.errstate(all="ignore")(work))

    def _create(self, at: c_void_p):
        self.new(at, "object", {})

    def _destroy(self, handle: c_uint64):
        self.drop(handle, "object")

    def fields(self, handle):
        return self.get(handle, "object")


class CublasLt(Library):
    cublasLtCreate = cublasLtMatmulPreferenceCreate = Library._create
    cublasLtDestroy = cublasLtMatmulDescDestroy = cublasLtMatrixLayoutDestroy = Library._destroy
    cublasLtMatmulPreferenceDestroy = Library._destroy

    def cublasLtMatmulDescCreate(self, at: c_void_p, compute: c_int, scale: c_int):
        assert (compute, scale) in [(68, 0), (77, 0), (70, 1)]
        self.new(at, "object", {"compute": compute, "sizes": {3: 4, 4: 4, 7: 4, 8: 8}})

    def cublasLtMatrixLayoutCreate(self, at: c_void_p, real: c_int, rows: c_uint64, columns: c_uint64, step: c_int64):
        assert step >= rows > 0
        self.new(at, "object", {"form": (REAL[real], rows, columns, step), "sizes": {5: 4, 6: 8}})

    def _set(self, handle: c_uint64, attribute: c_int, value: c_void_p, size: c_uint64):
        assert self.fields(handle).get("sizes", {1: 8, 5: 4, 6: 4, 7: 4, 8: 4})[attribute] == size
        self.fields(handle)[attribute] = int.from_bytes(ctypes.string_at(value, size), "little")

    cublasLtMatmulDescSetAttribute = cublasLtMatrixLayoutSetAttribute = cublasLtMatmulPreferenceSetAttribute = _set

    def cublasLtMatmulAlgoGetHeuristic(
        self, handle: c_uint64, operation: c_uint64, a: c_uint64, b: c_uint64, c: c_uint64, d: c_uint64,
        preference: c_uint64, wanted: c_int, results: c_void_p, found: c_void_p,
    ):  # fmt: skip
        for each in (handle, operation, a, b, c, d):
            self.fields(each)
        alignments = [self.fields(preference).get(attribute, 256) for attribute in (5, 6, 7, 8)]
        ctypes.memmove(results, np.array([*alignments, 0, 0, 0, 0, WORKSPACE, 0, 0, 0], np.uint64).tobytes(), 96)
        put(found, int(self.takes_work), c_int)

    def cublasLtMatmul(
        self, handle: c_uint64, operation: c_uint64, one: c_void_p, a: c_uint64, a_form: c_uint64, b: c_uint64,
        b_form: c_uint64, zero: c_void_p, c: c_uint64, c_form: c_uint64, d: c_uint64, d_form: c_uint64,
        algorithm: ctypes.POINTER(c_uint64), workspace: c_uint64, size: c_uint64, stream: c_uint64,
    ):  # fmt: skip
        settings, forms = self.fields(operation), [self.fields(x) for x in (a_form, b_form, d_form)]
        assert not any(address % algorithm[k] for k, address in enumerate((a, b, c, d))), "less aligned than was said"
        assert self.fields(c_form) == forms[2]
        self.used_tensor_cores.append(settings["compute"] == 77)

        def work():
            assert len({form[5] for form in forms}) == 1
            for item in range(forms[0][5]):
                x, y, result = (self.matrix(*pair, item) for pair in zip((a, b, d), forms, strict=True))
                product = (x.T if settings[3] else x) @ (y.T if settings[4] else y)
                assert product.shape == result.shape
                is_biased, has_relu = {1: (0, 0), 2: (0, 1), 4: (1, 0), 6: (1, 1)}[settings[7]]
                product += self.array(settings[8], (len(result), 1), result.dtype) if is_biased else 0
                result[...] = np.maximum(product, 0) if has_relu else product

        self.queue(stream, work, forms[2]["form"][0], one, zero, workspace, size)

    def matrix(self, address, form, item):
        dtype, rows, columns, step = form["form"]
        return self.array(address + item * form[6] * dtype.itemsize, (columns, step), dtype).T[:rows]


class Cudnn(Library):
    cudnnCreate = cudnnCreateTensorDescriptor = cudnnCreateFilterDescriptor = Library._create
    cudnnDestroy = cudnnDestroyTensorDescriptor = cudnnDestroyFilterDescriptor = Library._destroy
    cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor = Library._create, Library._destroy

    def cudnnSetStream(self, handle: c_uint64, stream: c_uint64):
        self.fields(handle)["stream"] = stream

    def cudnnSetTensor4dDescriptor(self, x: c_uint64, form: c_int, real: c_int, n: c_int, c: c_int, h: c_int, w: c_int):
        assert (form, min(n, c, h, w) > 0) == (1, True)
        self.fields(x).update(shape=(n, h, w, c), dtype=REAL[real])

    def cudnnSetFilter4dDescriptor(self, x: c_uint64, real: c_int, form: c_int, k: c_int, c: c_int, h: c_int, w: c_int):
        self.cudnnSetTensor4dDescriptor(x, form, real, k, c, h, w)

    def cudnnSetConvolution2dDescriptor(
        self, x: c_uint64, ph: c_int, pw: c_int, sh: c_int, sw: c_int, dh: c_int, dw: c_int, mode: c_int, real: c_int
    ):
        assert mode == 1
        self.fields(x).update(pads=(ph, pw), strides=(sh, sw), dilations=(dh, dw), groups=1, math=0)

    def cudnnSetConvolutionGroupCount(self, x: c_uint64, groups: c_int):
        self.fields(x)["groups"] = groups

    def cudnnSetConvolutionMathType(self, x: c_uint64, math: c_int):
        self.fields(x)["math"] = math

    def _rank(
        self,
        handle: c_uint64,
        a: c_uint64,
        b: c_uint64,
        how: c_uint64,
        c: c_uint64,
        most: c_int,
        found: c_void_p,
        ranked: c_void_p,
    ):
        """The first has failed, and the second is not deterministic."""
        rows = [[5, 3000, 0, 0, 0, 0, 1], [6, 0, 0, 0, 0, 0, 0], [7, 0, 0, 0, WORKSPACE, 0, 1]][: 2 + self.takes_work]
        ctypes.memmove(ranked, np.pad(np.int32(rows), [(0, 0), (0, 5)]).tobytes(), 48 * len(rows))
        put(found, len(rows), c_int)

    def _size(
        self, handle: c_uint64, a: c_uint64, b: c_uint64, how: c_uint64, c: c_uint64, algorithm: c_int, at: c_void_p
    ):
        put(at, WORKSPACE)

    cudnnGetConvolutionForwardAlgorithm_v7 = cudnnGetConvolutionBackwardDataAlgorithm_v7 = _rank
    cudnnGetConvolutionBackwardFilterAlgorithm_v7 = _rank
    cudnnGetConvolutionForwardWorkspaceSize = cudnnGetConvolutionBackwardDataWorkspaceSize = _size
    cudnnGetConvolutionBackwardFilterWorkspaceSize = _size

    def _convolution(roles):
        def call(
            self, handle: c_uint64, one: c_void_p, a_form: c_uint64, a: c_uint64, b_form: c_uint64, b: c_uint64,
            how: c_uint64, algorithm: c_int, workspace: c_uint64, size: c_uint64, zero: c_void_p, c_form: c_uint64,
            c: c_uint64,
        ):  # fmt: skip
            assert algorithm == 7
            forms, settings = [self.fields(x) for x in (a_form, b_form, c_form)], self.fields(how)
            self.used_tensor_cores.append(settings["math"] != 3)

            def work():
                arrays = {role: self.array(x, **form) for role, x, form in zip(roles, (a, b, c), forms, strict=True)}
                convolve(roles[2], **arrays, **settings)

            self.queue(self.fields(handle)["stream"], work, forms[0]["dtype"], one, zero, workspace, size)

        return call

    cudnnConvolutionForward, cudnnConvolutionBackwardData = _convolution("xwy"), _convolution("wyx")
    cudnnConvolutionBackwardFilter = _convolution("xyw")


def convolve(wanted, x, w, y, pads, strides, dilations, groups, math):
    {"x": x, "w": w, "y": y}[wanted][...] = 0
    padded = np.pad(x, [(0, 0), *((pad, pad) for pad in pads), (0, 0)])
    reaches = [(taps - 1) * dilation + 1 for taps, dilation in zip(w.shape[1:3], dilations, strict=True)]
    assert y.shape[1:3] == tuple((np.subtract(padded.shape[1:3], reaches) // strides) + 1)
    assert (x.shape[0], x.shape[3], y.shape[3]) == (y.shape[0], groups * w.shape[3], w.shape[0])
    depth, count = w.shape[3], len(w) // groups
    for row, column, group in itertools.product(*map(range, (*w.shape[1:3], groups))):
        under = padded[:, row * dilations[0] :: strides[0], column * dilations[1] :: strides[1]]
        under = under[:, : y.shape[1], : y.shape[2], group * depth : (group + 1) * depth]
        tap, part = w[group * count : (group + 1) * count, row, column], y[..., group * count : (group + 1) * count]
        if wanted == "y":
            part += under @ tap.T
        elif wanted == "x":
            under += part @ tap
        else:
            tap += np.einsum("nhwk,nhwc->kc", part, under)
    x[...] = padded[:, pads[0] : pads[0] + x.shape[1], pads[1] : pads[1] + x.shape[2]]
