"""Snapshots of the variables that a session only reads, for fused code to treat as constants."""

from __future__ import annotations

import threading
from collections.abc import Mapping

from jitflow.dtypes import Array
from jitflow.graph.node import Node
from jitflow.native.arrays import Held, lasting_view
from jitflow.native.containers import share
from jitflow.native.values import Value
from jitflow.ops.matrices.panels import is_packed
from jitflow.ops.state.holding import array_of
from jitflow.ops.state.variables import snapshot_variable, stored_value
from jitflow.sched.weights import MOST_FROZEN_BYTES


class FrozenWeights:
    """Snapshots of read-only variables. Once one may have changed they go for good, so that recompiling ends."""

    def __init__(self) -> None:
        self.are_usable = True
        self.are_in_use = False
        self._snapshots: dict[int, Array] = {}  # by cell
        self._lock = threading.Lock()

    def give_up(self) -> None:
        self.are_usable, self._snapshots = False, {}

    def values(self, cells: Mapping[Node, Held]) -> dict[str, Array]:
        """Return, by node name, the values of as many of these variables' float arrays as there is room for."""
        stored = {node: value for node, cell in cells.items() if (value := stored_value(cell))}
        sizes = {node: Value(value.handle).size for node, value in stored.items() if not is_packed(value.handle)}
        weights = [node for node in sizes if node.attrs["dtype"].kind == "f" and sizes[node] > 1]
        values, room = {}, MOST_FROZEN_BYTES
        for node in sorted(weights, key=sizes.__getitem__):
            room -= sizes[node] * node.attrs["dtype"].itemsize
            if room >= 0 and self.are_usable:
                values[node.name] = self._snapshot_of(cells[node])
        return values

    def _snapshot_of(self, cell: Held) -> Array:
        with self._lock:
            self.are_in_use = True
            snapshots = self._snapshots if self.are_usable else {}
            if cell.handle not in snapshots:
                value = snapshot_variable(cell)
                share(value.handle)
                # Another plan may have packed it meanwhile.
                snapshots[cell.handle] = array_of(value) if is_packed(value.handle) else lasting_view(value.handle)
                snapshots[cell.handle].flags.writeable = False
            return snapshots[cell.handle]
