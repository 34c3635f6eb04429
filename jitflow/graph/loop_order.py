"""A frame's nodes in an order in which they can run one after another, with each inner loop as a single item."""

from __future__ import annotations

from collections.abc import Container

from jitflow.graph.frames import Frame, Frames
from jitflow.graph.node import Node
from jitflow.graph.order import forward_producers

Item = Node | Frame


def item_producers(frames: Frames, frame: Frame) -> dict[Item, list[Item]]:
    """Return the items that each of a frame's items depends on directly, within one iteration."""

    def item_of(node: Node) -> Item:
        inner = frames.entered.get(node) or frames.of[node]
        return inner if inner.parent is frame else node

    sources: dict[Item, list[Item]] = {}
    for node in frame.nodes:
        own = [source for source in forward_producers(node) if frames.entered.get(source) is not frame]
        sources.setdefault(item_of(node), []).extend(map(item_of, own))
    return sources


def order_with_loops(frames: Frames, frame: Frame, late: Container[Item] = ()) -> tuple[list[Item], set[Item]]:
    """Return the order, and the items left out because they lie on a cycle, like a loop that waits for its own Exit.

    The `late` items come after all that does not depend on them.
    """
    sources = item_producers(frames, frame)
    readers: dict[Item, list[Item]] = {item: [] for item in sources}
    for item, waits_for in sources.items():
        for source in waits_for:
            readers[source].append(item)
    order = _peel(sources, readers, late)
    if len(order) == len(sources):
        return order, set()
    return order, sources.keys() - {*order, *_peel(readers, sources, ())}


def _peel(before: dict[Item, list[Item]], after: dict[Item, list[Item]], late: Container[Item]) -> list[Item]:
    """Depth first, so that a value is used soon after it is made, and a branch's nodes stay together."""
    waiting = {item: len(sources) for item, sources in before.items()}
    ready = [item for item in reversed(waiting) if not waiting[item]]
    order = []
    put_off: list[Item] = []
    while ready or put_off:
        if ready and ready[-1] in late:
            put_off.append(ready.pop())
            continue
        order.append(item := (ready or put_off).pop())
        for reader in reversed(after[item]):
            waiting[reader] -= 1
            if not waiting[reader]:
                ready.append(reader)
    return order
