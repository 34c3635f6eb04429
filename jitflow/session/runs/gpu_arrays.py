"""Runs whose feeds or fetches are arrays on a GPU. Each mix of them has a plan of its own."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from jitflow.cuda import detection, dlpack
from jitflow.errors import InvalidArgumentError, OpError, UnimplementedError
from jitflow.graph.devices import DeviceSpec, parse_device
from jitflow.graph.node import Node
from jitflow.ops.static import compatible, shape_text
from jitflow.passes.device_kinds import no_such_device
from jitflow.passes.prune import Places
from jitflow.sched.driver import Run
from jitflow.session.runs.names import Names
from jitflow.session.runs.planner import Planned, Planner


def is_on_gpu(value: Any) -> bool:
    return type(value) is not np.ndarray and (dlpack.is_on_gpu(value) or hasattr(value, "__cuda_array_interface__"))


def as_described_now(value: Any) -> Any:
    """Capture a GPU array's interface on the caller's thread, since it names the asking thread's current stream."""
    if not is_on_gpu(value):
        return value
    if dlpack.is_on_gpu(value):  # PyTorch names no stream in the other protocol
        return dlpack.described(value)
    return SimpleNamespace(__cuda_array_interface__=value.__cuda_array_interface__, owner=value)


def fetches_on_gpus(planned: Planned, fetch_devices: Any, names: Names) -> Places:
    if not isinstance(fetch_devices, Mapping):
        raise InvalidArgumentError(f"fetch_devices must map fetches to devices; it is {fetch_devices!r:.60}")
    wanted = {names.tensor(fetch, "fetched"): device for fetch, device in fetch_devices.items()}
    base, plan = planned.result()
    places = []
    for name in wanted.keys() - {node.attrs["_tensor"] for node in plan.unfused.fetches}:
        raise InvalidArgumentError(f"fetch_devices names '{name}', which is not fetched", name.rpartition(":")[0])
    for index, node in enumerate(plan.unfused.fetches):
        if node.attrs["_tensor"] in wanted:
            device = _device_for(node, wanted[node.attrs["_tensor"]], base.options.devices({"GPU"}))
            if device.kind == "GPU":
                _check_dtype(node, "fetch")
                places.append((index, str(device)))
    return tuple(places)


async def finish(
    finish_plan: Callable[..., Awaitable[list[Any]]],
    planner: Planner,
    run: Run,
    planned: Planned,
    values: Sequence[Any],
    fetches: Places,
) -> list[Any]:
    """Finish a run that has GPU arrays. `planned` is its plan for host arrays; `finish_plan` runs and releases it."""
    try:
        fed = {index: as_described_now(value) for index, value in enumerate(values) if is_on_gpu(value)}
        _, plan = await run.wait_for(planned, "its plan")
        feeds = tuple((index, _device_of(plan.unfused.feeds[index], value)) for index, value in fed.items())
        planned = planner.plan(replace(plan.request, gpu_feeds=feeds, gpu_fetches=fetches), may_block=False)
        await run.wait_for(planned, "its plan")  # which has made this import, off the event loop
        from jitflow.cuda.exchange import EXCHANGE, Exchange
    except BaseException:
        run.release()
        raise
    run.context.run(EXCHANGE.set, exchange := Exchange(fed))
    try:
        flagged = [np.True_ if index in fed else value for index, value in enumerate(values)]
        results = await finish_plan(planner, run, planned, flagged)
    finally:
        await exchange.settle()
    return [exchange.fetches.get(index, result) for index, result in enumerate(results)]


def _device_for(fetch: Node, name: Any, devices: Sequence[DeviceSpec]) -> DeviceSpec:
    if not isinstance(name, str):
        raise _refusal(fetch, "fetch", f"a device is named by a string such as '/device:GPU:0', not by {name!r}")
    spec = parse_device(name)
    for device in devices:
        if device.merged(spec):
            return device
    raise _refusal(fetch, "fetch", no_such_device(spec, devices))


def _device_of(feed: Node, array: Any) -> str:
    if missing := detection.what_is_missing():
        raise _refusal(feed, "feed", f"the value is a GPU array, but {missing}")
    _check_dtype(feed, "feed")
    try:
        interface = array.__cuda_array_interface__
        shape, dtype = tuple(map(int, interface["shape"])), np.dtype(interface["typestr"])
        address = int(interface["data"][0])
    except (LookupError, TypeError, ValueError) as error:
        raise _refusal(feed, "feed", f"its __cuda_array_interface__ is malformed: {error!r}") from None
    declared = feed.attrs["shape"].dims
    if dtype != feed.attrs["T"].dtype:
        raise _refusal(feed, "feed", f"it takes {feed.attrs['T']}, and a GPU array of {dtype} is not converted")
    if not compatible(declared, shape) or min(shape, default=0) < 0:
        raise _refusal(feed, "feed", f"it takes shape {shape_text(declared)}, but the value has {shape_text(shape)}")
    number = 0 if 0 in shape else detection.device_of_address(address)
    if number is None:
        raise _refusal(feed, "feed", "the array's address is not in the memory of any GPU")
    return str(DeviceSpec("localhost", 0, 0, "GPU", number))


def _check_dtype(end: Node, verb: str) -> None:
    from jitflow.ops.maths.elementwise import NATIVE_TYPES  # not at start-up

    if end.attrs["T"] not in NATIVE_TYPES:
        raise _refusal(end, verb, f"a tensor of {end.attrs['T']} cannot be kept on a GPU", UnimplementedError)


def _refusal(end: Node, verb: str, reason: str, error: type[OpError] = InvalidArgumentError) -> OpError:
    name = end.attrs["_tensor"]
    return error(f"cannot {verb} '{name}': {reason}", name.rpartition(":")[0])
