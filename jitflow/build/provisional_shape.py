"""The shape that users see inside a loop that is being built, whose sizes may hold only for its first iteration."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, SupportsIndex

from jitflow.build.core import user_line
from jitflow.graph.node import Node
from jitflow.ops.attrs import Shape

if TYPE_CHECKING:
    from jitflow.build.graph import Graph


def _reading_all(name: str) -> Callable[..., Any]:
    def method(self: ProvisionalShape, *others: Any) -> Any:
        plain = [other[:] if isinstance(other, ProvisionalShape) else other for other in others]
        return getattr(self[:], name)(*plain)

    return method


class ProvisionalShape(tuple[Any, ...]):
    """A tuple that notes what is read from it. Building the loop fails if that turns out not to hold throughout."""

    _graph: Graph
    _node: Node
    _latest: Callable[[], Shape]

    def __new__(cls, graph: Graph, node: Node, latest: Callable[[], Shape]) -> ProvisionalShape:
        self = super().__new__(cls, latest() or ())
        self._graph, self._node, self._latest = graph, node, latest
        return self

    def __getitem__(self, axes: SupportsIndex | slice) -> Any:
        sizes = super().__getitem__(axes)
        self._graph._provisional.check_later(self._node, partial(self._check, axes, sizes, user_line()))
        return sizes

    def __len__(self) -> int:
        self[:0]
        return super().__len__()

    def __radd__(self, other: tuple[Any, ...]) -> Any:
        return other + self[:] if isinstance(other, tuple) else NotImplemented

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (self[:],)

    __iter__, __contains__, __hash__ = map(_reading_all, ("__iter__", "__contains__", "__hash__"))
    __add__, __mul__, __rmul__ = map(_reading_all, ("__add__", "__mul__", "__rmul__"))
    __eq__, __ne__, __lt__ = map(_reading_all, ("__eq__", "__ne__", "__lt__"))
    __le__, __gt__, __ge__ = map(_reading_all, ("__le__", "__gt__", "__ge__"))
    count, index = map(_reading_all, ("count", "index"))

    def _check(self, axes: SupportsIndex | slice, taken: Any, line: tuple[str, int]) -> None:
        final = self._latest()
        if final is None or final[axes] != taken:
            what = "its static rank" if taken == () else f"{taken} from its static shape"
            raise self._node._error(
                f"line {line[1]} of {line[0]} read {what}, but that may hold only in the loop's first iteration; "
                "use jf.shape, or state what stays the same with jf.ensure_shape or shape_invariants="
            )
