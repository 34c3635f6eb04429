"""The ops that join the partitions of a run, and the rendezvous at which they meet.

Only the partitioning pass adds these ops. They are not registered, so a file cannot name them.
"""

from __future__ import annotations

import asyncio
import pickle
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import UnimplementedError
from jitflow.native.arrays import Held
from jitflow.ops.attrs import Shape, ShapeAttr
from jitflow.ops.definition import OpDef
from jitflow.ops.static import Static

SENDS, RECEIVES = ("_Send", "_HostSend"), ("_Recv", "_HostRecv")
PACK, UNPACK = "_PackVariant", "_UnpackVariant"
RUN_PARTITIONS = "_RunPartitions"

_PACE = 16  # iterations: a device that decides a loop waits this often for the others, so that it cannot run far ahead

Post = Callable[[Hashable, Any], None]


class Rendezvous:
    """Where one run's tensors wait for their receivers in this process. It belongs to the run's event loop."""

    def __init__(self) -> None:
        self.routes: dict[str, Post] = {}  # for the devices that are in other processes
        self._slots: dict[Hashable, asyncio.Future[Any]] = {}
        self._loop = asyncio.get_running_loop()

    @property
    def waiting_count(self) -> int:
        return sum(not slot.done() for slot in self._slots.values())

    def send(self, device: str, key: Hashable, value: Any) -> None:
        self.routes.get(device, self.deliver)(key, value)

    def deliver(self, key: Hashable, value: Any) -> None:
        slot = self._slot(key)
        if not slot.cancelled():
            slot.set_result(value)

    async def receive(self, key: Hashable) -> Any:
        try:
            return await self._slot(key)
        finally:
            del self._slots[key]

    def _slot(self, key: Hashable) -> asyncio.Future[Any]:
        if key not in self._slots:
            self._slots[key] = self._loop.create_future()
        return self._slots[key]


# Plans are shared, so each run brings its own rendezvous.
RENDEZVOUS: ContextVar[Rendezvous] = ContextVar("jitflow_rendezvous")


async def send(tensor: Array, position: Array, is_dead: Array, *, key: str, peer: str, is_paced: bool) -> None:
    """Send a tensor to another device.

    `position` has the iteration of each loop that the node is in. A dead tensor is sent as a stand-in.
    """
    if isinstance(tensor, Held):
        raise UnimplementedError(f"a handle cannot go to {peer}; use colocate_with to keep its users on one device")
    rendezvous, place = RENDEZVOUS.get(), (key, *position.tolist())
    rendezvous.send(peer, place, (tensor, not is_dead))
    if is_paced and _is_checkpoint(position):
        await rendezvous.receive((*place, "taken"))


async def receive(position: Array, *, key: str, peer: str, is_paced: bool, shape: ShapeAttr) -> tuple[Array, bool]:
    rendezvous, place = RENDEZVOUS.get(), (key, *position.tolist())
    received = await rendezvous.receive(place)
    if is_paced and _is_checkpoint(position):
        rendezvous.send(peer, (*place, "taken"), None)
    return received


def _is_checkpoint(position: Array) -> bool:
    return position[-1] % _PACE == _PACE - 1


def _received_shapes(position: Static, *, shape: ShapeAttr) -> tuple[Shape, Shape]:
    return shape.dims, ()


def pack_variant(value: Held) -> Array:
    """Serialise a list for another device, since its reference counts belong to the thread that steps its run."""
    from jitflow.ops.state.serialisation import pack

    return np.frombuffer(pickle.dumps(pack(value.handle), pickle.HIGHEST_PROTOCOL), np.uint8)


def unpack_variant(data: Array) -> Held:
    from jitflow.ops.state.serialisation import unpack

    return unpack(pickle.loads(data.data))


TRANSFER_OPS = {
    definition.name: definition
    for definition in [
        *(OpDef(name, "tensor: T, position: int64, is_dead: int32 ->", "", send, stateful=True) for name in SENDS),
        *(
            OpDef(name, "position: int64 -> tensor: T, is_live: bool", "", receive, _received_shapes, True)
            for name in RECEIVES
        ),
        OpDef(PACK, "value: @variant -> data: uint8", "", pack_variant),
        OpDef(UNPACK, "data: uint8 -> value: variant", "", unpack_variant),
    ]
}
