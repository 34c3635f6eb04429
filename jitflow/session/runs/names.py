"""Users' fetches, feeds and targets as names in a graph, and results in the structure of the fetches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from operator import itemgetter
from typing import Any

from jitflow.build.tensor import Tensor
from jitflow.build.variables import Variable
from jitflow.errors import InvalidArgumentError
from jitflow.graph.graph import DataflowGraph, split_tensor_name
from jitflow.graph.node import Node

Arrange = Callable[[list[Any]], Any]


class Names:
    """Reads one request. `graphs` are those that its tensors and nodes may come from; any, if there are none."""

    def __init__(self, graphs: list[DataflowGraph]) -> None:
        self._graphs = graphs
        self.fetches: list[str] = []
        self.targets: list[str] = []

    def add_fetches(self, fetches: Any) -> Arrange:
        """Add fetches, and return the function that puts the list of results into their structure."""
        if isinstance(fetches, Mapping):
            keys, parts = list(fetches), self._add_all(fetches.values())
            return lambda results: dict(zip(keys, parts(results), strict=True))
        if isinstance(fetches, list | tuple):
            parts = self._add_all(fetches)
            if isinstance(fetches, list):
                return parts
            make = getattr(fetches, "_make", tuple)
            return lambda results: make(parts(results))
        if isinstance(fetches, Node) or (isinstance(fetches, str) and split_tensor_name(fetches)[1] is None):
            self.add_targets(fetches)
            return lambda _: None
        self.fetches.append(self.tensor(fetches, "fetched"))
        return itemgetter(len(self.fetches) - 1)

    def _add_all(self, items: Iterable[Any]) -> Arrange:
        parts = [self.add_fetches(item) for item in items]
        return lambda results: [part(results) for part in parts]

    def add_targets(self, targets: Any) -> None:
        for target in targets if isinstance(targets, list | tuple | set | frozenset) else [targets]:
            if isinstance(target, Node):
                self._check_graph(target)
                self.targets.append(target.name)
            else:
                self.targets.append(split_tensor_name(self.tensor(target, "run"))[0])

    def tensor(self, item: Any, use: str) -> str:
        """Return the name of a tensor, with its output's number."""
        if isinstance(item, str):
            return item if split_tensor_name(item)[1] is not None else f"{item}:0"
        if not isinstance(item, Tensor | Variable | Node):
            raise InvalidArgumentError(f"{item!r:.80} cannot be {use}: it is not a tensor, a node or the name of one")
        self._check_graph(item)
        if isinstance(item, Variable):
            if use == "fed":
                raise InvalidArgumentError(f"the variable '{item.name}' cannot be fed; set it with session.assign")
            return item._fetch_name
        return f"{item.name}:0" if isinstance(item, Node) else item.name

    def _check_graph(self, item: Tensor | Variable | Node) -> None:
        if self._graphs and item.graph not in self._graphs:
            message = f"'{item.name}' belongs to another graph than the session's. To look it up there, pass its name"
            raise InvalidArgumentError(message, split_tensor_name(item.name)[0])
