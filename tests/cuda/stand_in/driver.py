"""A stand-in for libcuda.so.1, which NVIDIA's own bindings load and call. Its signatures are those of cuda.h.

It holds a stream's work back until something waits for that, so a missing wait gives a wrong answer. Its device
addresses lead nowhere on the host, and are never given out twice. What breaks a rule is put in `violations`.
"""

import ctypes
import itertools
import subprocess
import threading
import traceback
from collections import Counter, deque
from ctypes import c_char_p, c_int, c_uint64, c_void_p

import numpy as np

from tests.cuda.stand_in.ptx import Module

INVALID_VALUE, OUT_OF_MEMORY = 1, 2
FIRST_ADDRESS, LEGACY_STREAM = 0x6000_0000_0000_00, 1
CAPABILITY = (8, 0)

# The bindings look every function up through the first of these. jitflow's search for a GPU calls the others by name.
SHIM = """
void *(*find)(const char *);
int cuGetProcAddress_v2(const char *name, void **function) { return (*function = find(name)) ? 0 : 500; }
#define FORWARD(name) int name(long a, long b, long c) { return ((int (*)(long, long, long))find(#name))(a, b, c); }
FORWARD(cuInit) FORWARD(cuDeviceGetCount) FORWARD(cuPointerGetAttribute)
"""


class StatusError(Exception):
    """A call is to return this status, which breaks no rule."""


def put(address, value, kind=c_uint64):
    kind.from_address(address).value = value


class Memory:
    def __init__(self):
        self.bytes, self.live, self.top, self.limit = np.zeros(4 << 30, np.uint8), {}, FIRST_ADDRESS, 4 << 30

    def allocate(self, size):
        if sum(self.live.values()) + size > self.limit:
            raise StatusError(OUT_OF_MEMORY)
        address, self.top = self.top, self.top + -(-size // 256) * 256 + 256
        self.live[address] = size
        self.view(address, size)[:] = 0xFF
        return address

    def locate(self, addresses, size):
        starts = np.fromiter(self.live, np.int64)
        found = np.searchsorted(starts, addresses, "right") - 1
        ends = starts[found] + np.fromiter(self.live.values(), np.int64)[found]
        assert ((found >= 0) & (addresses + size <= ends)).all(), "an access to memory that is not allocated"
        return self.bytes, addresses - FIRST_ADDRESS

    def view(self, address, size):
        (place,) = self.locate(np.array([address]), size)[1]
        return self.bytes[place : place + size]


class Api:
    """Methods whose parameters are annotated with C types become C functions, which return a status."""

    def __init__(self, lock, violations):
        self.lock, self.violations, self.calls, self.threads = lock, violations, Counter(), set()
        self.objects, self._functions = {}, {}

    def function(self, name):
        def call(*arguments):
            with self.lock:
                self.calls[name] += 1
                self.threads.add(threading.get_ident())
                try:
                    self.check(name)
                    method(*arguments)
                except StatusError as status:
                    return status.args[0]
                except Exception:
                    self.violations.append(f"{name}: {traceback.format_exc(limit=-3)}")
                    return INVALID_VALUE
                return 0

        if name not in self._functions and (method := getattr(self, name, None)):
            self._functions[name] = ctypes.CFUNCTYPE(c_int, *method.__annotations__.values())(call)
        return self._functions.get(name)

    def check(self, name):
        pass

    def new(self, at, kind, value=None, handles=itertools.count(4096, 16)):  # noqa: B008
        put(at, handle := next(handles))
        self.objects[handle] = kind, value
        return handle

    def get(self, handle, kind):
        assert self.objects.get(handle, [None])[0] == kind, f"{handle} is not a live {kind}"
        return self.objects[handle][1]

    def drop(self, handle, kind):
        self.get(handle, kind)
        del self.objects[handle]


class Stream:
    def __init__(self):
        self.pending, self.done, self.captured = deque(), 0, None

    def put(self, work):
        (self.pending if self.captured is None else self.captured).append(work)

    def run_to(self, count):
        while self.done < count:
            self.done += 1
            self.pending.popleft()()


class Driver(Api):
    def __init__(self, folder):
        super().__init__(threading.RLock(), [])
        self.memory, self.pinned, self.ptx_of, self.kernels_run = Memory(), {}, {}, 0
        self.objects[LEGACY_STREAM], self._current = ("stream", Stream()), threading.local()
        command = [
            "cc",
            "-shared",
            "-fPIC",
            "-Wl,-soname,libcuda.so.1",
            "-o",
            str(path := folder / "libcuda.so.1"),
            "-xc",
            "-",
        ]
        subprocess.run(command, input=SHIM.encode(), check=True)
        self._find = ctypes.CFUNCTYPE(c_void_p, c_char_p)(
            lambda name: ctypes.cast(self.function(name.decode()), c_void_p).value
        )
        c_void_p.in_dll(ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL), "find").value = ctypes.cast(
            self._find, c_void_p
        ).value

    def check(self, name):
        needs_context = not name.startswith(("cuInit", "cuDevice", "cuDriver", "cuCtxPush", "cuPointer"))
        assert not needs_context or getattr(self._current, "depth", 0), "no context is current"

    def stream(self, handle):
        return self.get(handle, "stream")

    def bytes_at(self, address, size):
        if address >= FIRST_ADDRESS:
            return self.memory.view(address, size)
        assert size <= len(self.pinned[address]), "a copy that is to be asynchronous needs pinned memory"
        return self.pinned[address][:size]

    def cuInit(self, flags: c_int):
        assert flags == 0

    def cuDriverGetVersion(self, at: c_void_p):
        put(at, 13000, c_int)

    def cuDeviceGetCount(self, at: c_void_p):
        put(at, 1, c_int)

    def cuDeviceGet(self, at: c_void_p, number: c_int):
        put(at, [0][number], c_int)

    def cuDeviceGetAttribute(self, at: c_void_p, attribute: c_int, device: c_int):
        put(at, CAPABILITY[(75, 76).index(attribute)], c_int)

    def cuDevicePrimaryCtxRetain(self, at: c_void_p, device: c_int):
        put(at, 0xC0)

    def cuCtxPushCurrent(self, context: c_uint64):
        assert context == 0xC0
        self._current.depth = getattr(self._current, "depth", 0) + 1

    def cuCtxPopCurrent(self, at: c_void_p):
        self._current.depth -= 1

    def cuPointerGetAttribute(self, at: c_void_p, attribute: c_int, address: c_uint64):
        assert attribute == 9
        if not FIRST_ADDRESS <= address < self.memory.top:
            raise StatusError(INVALID_VALUE)
        put(at, 0, c_int)

    def cuMemAlloc(self, at: c_void_p, size: c_uint64):
        assert size > 0
        put(at, self.memory.allocate(size))

    def cuMemFree(self, address: c_uint64):
        del self.memory.live[address]

    def cuMemAllocHost(self, at: c_void_p, size: c_uint64):
        put(at, (memory := np.full(size, 0xFF, np.uint8)).ctypes.data)
        self.pinned[memory.ctypes.data] = memory

    def cuMemFreeHost(self, address: c_uint64):
        del self.pinned[address]

    def cuMemcpyAsync(self, target: c_uint64, source: c_uint64, size: c_uint64, stream: c_uint64):
        self.stream(stream).put(lambda: np.copyto(self.bytes_at(target, size), self.bytes_at(source, size)))

    def cuStreamCreate(self, at: c_void_p, flags: c_int):
        assert flags == 1, "a blocking stream cannot be captured while other libraries use the legacy one"
        self.new(at, "stream", Stream())

    def cuStreamDestroy(self, stream: c_uint64):
        assert not self.stream(stream).pending, "work is still queued"
        assert self.stream(stream).captured is None
        self.drop(stream, "stream")

    def cuEventCreate(self, at: c_void_p, flags: c_int):
        self.new(at, "event", [])

    def cuEventDestroy(self, event: c_uint64):
        self.drop(event, "event")

    def cuEventRecord(self, event: c_uint64, stream: c_uint64):
        queue = self.stream(stream)
        assert queue.captured is None
        self.get(event, "event")[:] = queue, queue.done + len(queue.pending)

    def cuEventSynchronize(self, event: c_uint64):
        Stream.run_to(*self.get(event, "event"))

    def cuStreamWaitEvent(self, stream: c_uint64, event: c_uint64, flags: c_int):
        other, count = self.get(event, "event")
        self.stream(stream).put(lambda: other.run_to(count))

    def cuModuleLoadData(self, at: c_void_p, image: c_void_p):
        """It cannot run a cubin, so the tests tell it which PTX each was assembled from."""
        assert ctypes.string_at(image, 4) == b"\x7fELF"
        self.new(at, "module", Module(self.ptx_of[threading.get_ident()]))

    def cuModuleUnload(self, module: c_uint64):
        for function in [
            key for key, (kind, value) in self.objects.items() if kind == "function" and value[0] == module
        ]:
            del self.objects[function]
        self.drop(module, "module")

    def cuModuleGetFunction(self, at: c_void_p, module: c_uint64, name: c_char_p):
        assert name.decode() in self.get(module, "module").functions
        self.new(at, "function", (module, name.decode()))

    def cuLaunchKernel(
        self, function: c_uint64, gx: c_int, gy: c_int, gz: c_int, bx: c_int, by: c_int, bz: c_int, shared: c_int,
        stream: c_uint64, parameters: ctypes.POINTER(ctypes.POINTER(ctypes.c_int64)), extra: c_uint64,
    ):  # fmt: skip
        assert (gx > 0, 0 < bx <= 1024, gy, gz, by, bz, shared, extra) == (1, 1, 1, 1, 1, 1, 0, 0)
        module, name = self.get(function, "function")
        arguments = [parameters[k][0] for k in range(len(self.get(module, "module").functions[name].parameters))]

        def run():
            self.kernels_run += 1
            self.get(module, "module").launch(name, gx, bx, arguments, self.memory)

        self.stream(stream).put(run)

    def cuStreamBeginCapture(self, stream: c_uint64, mode: c_int):
        assert (self.stream(stream).captured, mode) == (None, 2), "only the relaxed mode allows allocating meanwhile"
        self.stream(stream).captured = []

    def cuStreamEndCapture(self, stream: c_uint64, at: c_void_p):
        self.new(at, "graph", list(self.stream(stream).captured))
        self.stream(stream).captured = None

    def cuGraphInstantiateWithFlags(self, at: c_void_p, graph: c_uint64, flags: c_uint64):
        self.new(at, "executable graph", self.get(graph, "graph"))

    def cuGraphDestroy(self, graph: c_uint64):
        self.drop(graph, "graph")

    def cuGraphExecDestroy(self, graph: c_uint64):
        self.drop(graph, "executable graph")

    def cuGraphLaunch(self, graph: c_uint64, stream: c_uint64):
        for work in self.get(graph, "executable graph"):
            self.stream(stream).put(work)
