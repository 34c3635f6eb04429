"""Values nested in tuples, named tuples, lists and dicts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from jitflow.errors import InvalidArgumentError


def flatten(structure: Any) -> list[Any]:
    if isinstance(structure, dict | list | tuple):
        items = structure.values() if isinstance(structure, dict) else structure
        return [leaf for item in items for leaf in flatten(item)]
    return [structure]


def flatten_like(model: Any, structure: Any, problem: str) -> list[Any]:
    """Return what `structure` has in the place of each leaf of `model`. Lists and tuples stand for each other."""
    if isinstance(model, dict) and isinstance(structure, dict) and model.keys() == structure.keys():
        pairs = [(model[key], structure[key]) for key in model]
    elif isinstance(model, list | tuple) and isinstance(structure, list | tuple) and len(model) == len(structure):
        pairs = list(zip(model, structure, strict=True))
    elif isinstance(model, dict | list | tuple) or isinstance(structure, dict) or not _may_be_leaf(structure):
        raise InvalidArgumentError(f"{problem}: expected {_outline(model)}, got {_outline(structure)}")
    else:
        return [structure]
    return [leaf for part, item in pairs for leaf in flatten_like(part, item, problem)]


def pack(model: Any, leaves: Iterable[Any]) -> Any:
    """Return `leaves` in the structure of `model`."""
    remaining: Iterator[Any] = iter(leaves)
    return map_leaves(lambda _: next(remaining), model)


def map_leaves(function: Callable[[Any], Any], structure: Any) -> Any:
    if isinstance(structure, dict):
        mapped = structure.copy()
        for key, item in structure.items():
            mapped[key] = map_leaves(function, item)
        return mapped
    if isinstance(structure, list | tuple):
        return rebuild(structure, [map_leaves(function, item) for item in structure])
    return function(structure)


def rebuild(sequence: list[Any] | tuple[Any, ...], items: list[Any]) -> Any:
    """Return `items` in the class of `sequence`."""
    return type(sequence)(*items) if hasattr(sequence, "_fields") else type(sequence)(items)


def _may_be_leaf(value: Any) -> bool:
    """Return whether a value may be one tensor. A list of plain numbers is an array as much as it is a structure."""
    return not isinstance(value, list | tuple) or all(isinstance(x, int | float | str | bytes) for x in flatten(value))


def _outline(structure: Any) -> str:
    return repr(map_leaves(lambda _: ..., structure)).replace("Ellipsis", "value")[:200]
