"""A conversion that has failed, and what another attempt could do about it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from jitflow.build.ndarray.values import Traced
from jitflow.build.tensor import Tensor
from jitflow.functions.state.captures import Captures, Hints
from jitflow.functions.state.values import Site
from jitflow.graph.node import Node, traits_of
from jitflow.graph.order import ancestors


class Wants(NamedTuple):
    """What would make a traced value a constant, the cheapest first."""

    loops: Sequence[Hashable] = ()  # to unroll
    sizes: Sequence[Hashable] = ()  # the paths of integers, and of arrays whose shapes it comes from
    floats: Sequence[Hashable] = ()

    def grant(self, hints: Hints) -> bool:
        """Add to the hints, and return whether that has changed them."""
        for wanted, granted in zip(self, (hints.unrolled, hints.static, hints.static), strict=True):
            if not granted.issuperset(wanted):
                granted.update(wanted)
                return True
        return False


class Failure(BaseException):
    """It is no `Exception`, so that no code on the way out takes it for an error of the program's own."""

    def __init__(self, error: BaseException, site: Site, wants: Wants) -> None:
        self.error, self.site, self.wants = error, site, wants


class Restart(BaseException):
    """The hints have been added to, and the conversion is to start again."""


def wants_of(value: Traced, captures: Captures, loops: Mapping[str, Hashable]) -> Wants:
    tensor = value.value
    if not isinstance(tensor, Tensor):
        return Wants()

    def producers(node: Node) -> list[Node]:
        return [port.node for port in node.inputs]

    by_value = ancestors([tensor.node], lambda node: [] if traits_of(node).reads_shapes else producers(node))
    by_shape = ancestors([node for node in by_value if traits_of(node).reads_shapes], producers)
    used = [(source().node, source) for source in captures.inputs if source.is_used]
    numbers = [source for node, source in used if node in by_value and (not source.shape or source.conversion)]
    sizes = [source for node, source in used if node in by_shape and (source.shape or source.dtype.kind in "iu")]
    variables = [node for node in by_value if node.op == "Enter" and not node.attrs["is_constant"]]
    return Wants(
        [loops[node.attrs["frame_name"]] for node in variables if node.attrs["frame_name"] in loops],
        [source.place.path for source in sizes + numbers if source.shape or source.dtype.kind != "f"],
        [source.place.path for source in numbers],
    )
