"""Runs calls on native kernels and on their NumPy kernels, and compares. It needs the guarded heap."""

import ctypes
import math
import zlib
from collections import Counter
from contextlib import contextmanager

import numpy as np

from jitflow import dtypes
from jitflow.errors import InternalError, OpError, ResourceExhaustedError
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Port
from jitflow.kernels.choice import select_kernel
from jitflow.native import calls
from jitflow.native.arrays import Held, borrow, from_python
from jitflow.native.language import WORD
from jitflow.native.loader import LOADER
from jitflow.native.storage import ANY_THREAD
from jitflow.native.values import retain
from jitflow.ops.attrs import ShapeAttr
from jitflow.ops.environment import Environment
from jitflow.ops.neural.epilogues import PREFIX
from jitflow.ops.static import UNKNOWN, Static, compatible
from jitflow.sched.numpy_kernel import NumpyKernel
from jitflow.sched.tables import deref_slots
from tests.hardening.guards import HEAP, POISON
from tests.hardening.mutations import mutated
from tests.hardening.sandbox import little_memory, watched
from tests.hardening.seeds import SEEDS, Draw, is_possible
from tests.hardening.values import State, assert_alike, describe, snapshot
from tests.ops.arrays.calls import call
from tests.support.kernels import CONTEXT, NativeCall
from tests.support.state import Ops

TOLERANCE = 1e-4
_VARIANTS = 5  # of each valid call: itself, and mutations


_CODE = {}  # keeps units loaded from one call to the next


def try_op(key, depth):
    """Try the calls of one entry in the table of selectors. Returns how many ended in each way."""
    outcomes, compiled = Counter(), set()
    for number in range(depth.calls // _VARIANTS):
        draw = Draw([depth.seed, zlib.crc32(key.encode()), number], depth.all_types)
        inputs, attrs = SEEDS[key](draw, key.partition(":")[0])
        valid = call(key.partition(":")[0], *inputs, **attrs)
        for made in [valid, *(mutated(draw, valid) for _ in range(_VARIANTS - 1))]:
            # The selector is told nothing, the truth, or what was true before the mutation.
            node = node_knowing(made, draw.choice(None, made, made, valid)) if is_possible(made) else None
            choice = node and select_kernel(node)
            if choice and (made is valid or depth.all_types or compiled.issuperset(choice.units)):
                compiled.update(choice.units)
                outcomes[try_call(draw, made, node, choice)] += 1
    return outcomes


def node_knowing(made, seen):
    """None if the graph refuses the node."""
    graph = DataflowGraph()
    graph._reference = lambda: graph  # only the node is returned
    sources = [
        graph.add_node("VariableV2" if isinstance(x, State) and x.is_ref else "Placeholder", [], _source_attrs(x))
        for x in made.inputs
    ]
    for source, x in zip(sources, seen.inputs if seen else (), strict=False):
        source._statics = [_static(x)]
    try:
        node = graph.add_node(made.op, [Port(source, 0) for source in sources], made.attrs)
    except OpError:
        return None
    return None if deref_slots(node) else node  # the executor would read the variable first


def _source_attrs(x):
    return {"dtype": dtypes.as_dtype(x.dtype), "shape": ShapeAttr(None)}


def _static(x):
    return UNKNOWN if isinstance(x, State) else Static(x.shape, x)


def try_call(draw, made, node, choice):
    _CODE.update({unit: LOADER.request(unit) for unit in choice.units})
    for compiling in map(_CODE.get, choice.units):
        compiling.result()
    with watched(describe(made)):
        try:
            expected = _on_numpy(made, node)
        except _CannotPrepare:
            return "skipped"
        actual = _on_native(draw, made, node, choice)
        if actual is None:
            return "refused" if isinstance(expected, str) else "left to NumPy"
        # Like TensorFlow, the native parser passes over damage to a feature that is not wanted.
        if not isinstance(expected, str) or not (expected == "exhausted" or "not a serialized Example" in expected):
            assert not isinstance(expected, str), f"the call was served, though it is wrong: {expected}"
            for results in actual:
                assert_alike(results, expected, _tolerance_for(made))
        return "served"


def _tolerance_for(made):
    """Which results an infinity or a NaN spoils depends on the method, such as on whether padding is multiplied."""
    depends = any(word in made.op for word in ("Conv2", "FFT", "Spectrogram"))
    return math.inf if depends and not all(np.isfinite(x).all() for x in made.inputs) else TOLERANCE


class _CannotPrepare(Exception):
    pass


@contextmanager
def _prepared(made, make_tensor):
    """An environment, and a value for each input. An input that is given twice is one value."""
    ops, held = Ops(), {}
    try:
        for place, x in enumerate(made.inputs):
            if id(x) in held:
                continue
            try:
                held[id(x)] = x(ops, f"state{place}") if isinstance(x, State) else Held(make_tensor(x))
            except (OpError, MemoryError):
                raise _CannotPrepare from None
        inputs = [Held(retain(held[id(x)].handle)) for x in made.inputs]
        held.clear()
        yield Environment(ops.resources, "node", ""), inputs
        inputs.clear()
    finally:
        held.clear()
        ops.resources.clear()


def _owned(x):
    return from_python(ANY_THREAD, x, dtypes.as_dtype(x.dtype))


def _results(made, inputs, outputs):
    """The outputs, which are released, and then the variables and lists that ops change in place."""
    held = [Held(handle) for handle in outputs]
    states = [(x, given) for x, given in zip(inputs, made.inputs, strict=True) if isinstance(given, State)]
    return [snapshot(x.handle) for x in held + [x for x, given in states if given.dtype is not dtypes.variant]]


def _on_numpy(made, node):
    """The results, or else the error's message. The shape rule must allow them, unless it counts on a fitting bias."""
    outputs = (ctypes.c_int64 * len(node._output_types))()
    with _prepared(made, _owned) as (env, inputs), little_memory():
        try:
            statics = node._definition.infer([*map(_static, made.inputs)], node.attrs)
        except (OpError, OverflowError):
            statics = []
        try:
            NumpyKernel(node, env).run(ANY_THREAD, [x.handle for x in inputs], ctypes.addressof(outputs))
        except InternalError:
            raise
        except OpError as error:
            [Held(handle) for handle in outputs if handle]
            return "exhausted" if isinstance(error, ResourceExhaustedError) else error.message
        results = _results(made, inputs, outputs)
    for static, result in zip(statics if not made.op.startswith(PREFIX) else [], results, strict=False):
        assert not isinstance(result, np.ndarray) or compatible(static.shape, result.shape), f"inferred {static.shape}"
    return results


def _on_native(draw, made, node, choice):
    """The results of one call or of several, or None if the kernel declined."""
    kept = []

    def make_tensor(x):
        """A feed, or a value that the kernel may overwrite unless something else holds it."""
        if x.dtype != object and draw.flag():
            handle = borrow(ANY_THREAD, HEAP.lend(x, at_start=draw.int(0, 2) == 0), dtypes.as_dtype(x.dtype))
        elif x.dtype == object:
            handle = HEAP.tighten(_owned(x), WORD)
        else:
            handle = HEAP.tighten(_owned(x)) if draw.flag() else _owned(x)
        if keeps_all or draw.int(0, 3) == 0:
            kept.append(Held(retain(handle)))
        return handle

    # Weights are seen, then packed, then found packed.
    keeps_all = not node._is_stateful and draw.int(0, 3) == 0
    with _prepared(made, make_tensor) as (env, inputs):
        kept += [Held(retain(x.handle)) for x in inputs if keeps_all]
        unchanging = [snapshot(x.handle) for x in kept]
        kernel = NativeCall(choice, [x.handle for x in inputs], len(node._output_types), env)
        results = []
        while len(results) < (3 if keeps_all else 1) and _is_served(draw, kernel, inputs):
            results.append(_results(made, inputs, kernel.outputs))
        assert_alike([snapshot(x.handle) for x in kept], unchanging, 0)
        kept.clear()
    return results or None


def _is_served(draw, kernel, inputs):
    """The first attempt may be refused time, as on the event loop, or one of its allocations."""
    before, context = [snapshot(x.handle) for x in inputs], calls.Context(CONTEXT)
    for hindrance in draw.choice("", "time", "memory"), "":
        context.longest = hindrance == "time"
        HEAP.failing_after = draw.choice(0, 0, 1, 1, 2, 3, 4, 6) if hindrance == "memory" else -1
        ctypes.memset(kernel.outputs, POISON, ctypes.sizeof(kernel.outputs))
        status = kernel()
        HEAP.failing_after = -1
        if status == calls.DONE:
            return True
        assert status == calls.DECLINED or (status == calls.SUSPENDED and hindrance == "time"), f"status {status}"
        assert_alike([snapshot(x.handle) for x in inputs], before, 0)
    return False
