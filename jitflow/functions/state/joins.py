"""Joins the states in which several paths end: the two sides of a branch, or the entry and the back edge of a loop.

Values that differ become phis, as in SSA form. An object that all paths share stays itself, with joined contents.
Different objects give a new one, which may alias others: for arrays that is noted, and other such objects are frozen.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jitflow.build.core import call
from jitflow.build.ndarray.values import Kind, Traced, as_traced, cast
from jitflow.build.tensor import Tensor
from jitflow.dtypes import as_dtype
from jitflow.functions.state.heap import ArrayState, Contents, Heap, Snapshot, blank_like, tuple_like
from jitflow.functions.state.kinds import common_kind, kind_of
from jitflow.functions.state.rows import (
    LIST_KIND,
    MIXED_ITEMS,
    Layout,
    Rows,
    arrays_in,
    common_layout,
    empty_list,
    new_anchor,
    rows_in,
    to_rows,
)
from jitflow.functions.state.values import ABSENT, UNBOUND, Choice, Conflict, Exit, Exits, Flag, Record, negated
from jitflow.graph.scopes import is_present
from jitflow.ops.flow.control import FILLER_ATTR

Values = Sequence[Any]  # one for each path

_SHARED = "depending on the path taken, it may be the same object as another that is still in use; copy one of them"


class State(NamedTuple):
    exits: Exits
    locals: dict[str, Any]  # of the current frame, and only those that are live
    tokens: tuple[Any, ...]
    outer: list[Any]  # what the frames around it hold
    snapshot: Snapshot


class Phi(NamedTuple):
    result: Traced
    sources: Values  # each a value, or a function that builds one


class _Group(NamedTuple):
    """One alternative of a choice."""

    flags: list[Any]
    values: list[Any]


class Join:
    """`first_node` is the id of the first node that was built inside the branch or the loop.

    A `predicate` tells the first of two paths from the second. Equal `signature`s mean that a loop's state is stable.
    """

    def __init__(
        self, heap: Heap, states: Sequence[State], first_node: int, predicate: Flag = None, loop: Hashable = None
    ) -> None:
        self.phis: list[Phi] = []
        self.signature: list[Any] = []
        self._heap, self._states = heap, states
        self._first_node, self._predicate, self._loop = first_node, predicate, loop
        self._snapshots = [heap.inputs | state.snapshot for state in states]
        self._objects: dict[Hashable, tuple[int, Any]] = {}
        self._contents: Snapshot = {}
        self._arrays: list[tuple[Traced, list[list[Traced]]]] = []  # with the roots that each stands for on each path
        self._containers: list[tuple[Any, Values]] = []

        self._exits = {target: self._exit(target) for target in sorted({t for each in states for t in each.exits})}
        names = sorted({name for state in states for name in state.locals})
        self.signature += [tuple(self._exits), names]
        self._locals = {name: self._value([state.locals.get(name, ABSENT) for state in states]) for name in names}
        self._tokens = tuple(map(self._value, zip(*[state.tokens for state in states], strict=True)))
        for value in [*states[0].outer, *(array for array, _ in heap.inputs.values())]:
            self._value([value] * len(states))
        self._note_aliases()
        self._freeze_shared()

    def tensors(self, path: int) -> list[Tensor]:
        """Return what a path gives for each phi, built in the current scope."""
        self._heap.restore(self._states[path].snapshot)
        sources = [phi.sources[path] for phi in self.phis]
        return [
            _filler(phi.result.kind)
            if source is ABSENT
            else cast(source() if callable(source) else source, phi.result.dtype).tensor
            for phi, source in zip(self.phis, sources, strict=True)
        ]

    def bind(self, tensors: Sequence[Tensor]) -> State:
        """Return the joined state, with these tensors for its phis, and put the heap into it."""
        self._heap.restore(self._contents)
        for phi, tensor in zip(self.phis, tensors, strict=True):
            phi.result.contents = tensor
        return State(dict(self._exits), dict(self._locals), self._tokens, [], {})

    def _exit(self, target: int) -> Exit:
        found = [state.exits.get(target) for state in self._states]
        depth = len(next(each for each in found if each).stack)
        stack = [self._value([each.stack[slot] if each else ABSENT for each in found]) for slot in range(depth)]
        return Exit(self._value([each.flag if each else False for each in found]), tuple(stack))

    def _value(self, values: Values) -> Any:
        groups = self._groups(values)
        if len(groups) == 1:
            return self._alike(groups[0].values)
        self.signature.append(len(groups))
        joined = [(self._value(group.flags), self._alike(group.values)) for group in groups]
        first = _present(values)[0]
        if isinstance(first, Choice) and _are_same(_flat(joined), _flat(first.alternatives)):
            return first
        return Choice(joined)

    def _groups(self, values: Values) -> list[_Group]:
        groups: list[_Group] = []
        for path, value in enumerate(values):
            if value is ABSENT:
                continue
            for flag, item in value.alternatives if isinstance(value, Choice) else [(True, value)]:
                free = [group for group in groups if group.values[path] is ABSENT]
                kind = kind_of(item)
                free.sort(key=lambda group: kind_of(_present(group.values)[-1]) != kind)
                group = next((each for each in free if self._are_alike([*_present(each.values), item])), None)
                if group is None:
                    group = _Group([ABSENT if each is ABSENT else False for each in values], [ABSENT] * len(values))
                    groups.append(group)
                group.flags[path], group.values[path] = flag, item
        return groups

    def _are_alike(self, values: Values) -> bool:
        first, last = values[0], values[-1]
        if all(value is first for value in values):
            return True
        if kind_of(first) or kind_of(last):
            return common_kind(values) is not None
        if type(first) is not type(last):
            return False
        if isinstance(first, tuple):
            return len(first) == len(last)
        if isinstance(first, Record):
            return first.variant() == last.variant()
        return isinstance(first, slice) or self._heap.is_mutable(first) or _is_equal_constant(first, last)

    def _alike(self, values: Values) -> Any:
        present = _present(values)
        first = present[0]
        if isinstance(first, tuple | slice):
            parts = self._heap.children(first)
            columns = [None if each is ABSENT else self._heap.children(each) for each in values]
            self.signature.append(len(parts))
            items = [self._value([ABSENT if c is None else c[at] for c in columns]) for at in range(len(parts))]
            if _are_same(items, parts):
                return first
            return slice(*items) if isinstance(first, slice) else tuple_like(first, items)
        is_shared = all(value is first for value in present)
        if kind_of(first) and not any(isinstance(value, Traced) and value.is_array for value in present):
            return self._scalar(values)
        if not (kind_of(first) or self._heap.is_mutable(first) or self._heap.owns(first)):
            return first
        if is_shared and isinstance(first, Traced) and first.base is not None and self._is_old_view(first):
            self._alike([first.base] * len(values))
            return first
        key = id(first) if is_shared else tuple(map(id, values))
        if key in self._objects:
            self.signature.append(("again", self._objects[key][0]))
            return self._objects[key][1]
        return self._array(key, values) if kind_of(first) else self._container(key, values)

    def _is_old_view(self, view: Traced) -> bool:
        """Return whether a view was made before the paths parted, so that its indices are still to be had."""
        return view.made_at <= self._first_node

    def _is_visible(self, contents: Any) -> bool:
        return not isinstance(contents, Tensor) or (contents.node._id < self._first_node and is_present(contents.node))

    def _scalar(self, values: Values) -> Any:
        present = _present(values)
        first = present[0]
        if all(value is first or _is_equal_constant(value, first) for value in present) and (
            not isinstance(first, Traced) or self._is_visible(first.contents)
        ):
            return first
        if self._predicate is not None and {type(value) for value in values} == {bool}:
            return self._predicate if values[0] else negated(self._predicate)
        return self._phi(Traced(None, common_kind(present) or first.kind, is_array=False), values)

    def _phi(self, result: Traced, sources: Values) -> Traced:
        self.phis.append(Phi(result, sources))
        self.signature.append(result.kind)
        return result

    def _remember(self, key: Hashable, result: Any) -> None:
        self._objects[key] = len(self._objects), result

    def _array(self, key: Hashable, values: Values) -> Traced:
        first = _present(values)[0]
        is_in_place = isinstance(key, int) and first.base is None
        if is_in_place:
            values = [first if id(first) in snapshot else ABSENT for snapshot in self._snapshots]
        kind: Any = common_kind(_present(values))
        result = first if is_in_place else Traced(None, kind, is_array=all(map(_is_array, _present(values))) or None)
        self._remember(key, result)
        stale = self._track(result, [[value] if _is_array(value) else [] for value in values])
        held = [
            snapshot[id(first)][1].contents for snapshot in self._snapshots if is_in_place and id(first) in snapshot
        ]
        if held and all(each is held[0] for each in held) and self._is_visible(held[0]):
            self._contents[id(result)] = result, ArrayState(held[0], stale, ())
        elif not stale:
            self._phi(result, values)
        return result

    def _track(self, result: Traced, arrays: list[list[Traced]]) -> str | None:
        """Note which arrays `result` stands for on each path, and return why it is stale, if any of those is."""
        roots = [[array.root for array in each] for each in arrays]
        states = [snapshot[id(root)][1] for snapshot, each in zip(self._snapshots, roots, strict=True) for root in each]
        stale = next((state.stale for state in states if state.stale), None)
        self._arrays.append((result, roots))
        self._contents[id(result)] = result, ArrayState(result.contents, stale, ())
        self.signature.append(bool(stale))
        return stale

    def _note_aliases(self) -> None:
        holders: dict[tuple[int, int], list[int]] = defaultdict(list)
        for number, (_, roots) in enumerate(self._arrays):
            for path, each in enumerate(roots):
                for root in each:
                    holders[path, id(root)].append(number)
        for number, (result, roots) in enumerate(self._arrays):
            others = {
                other
                for path, each in enumerate(roots)
                for root in each
                for alias in (root, *self._snapshots[path][id(root)][1].aliases)
                for other in holders.get((path, id(alias)), ())
            }
            numbers = sorted(others - {number})
            self.signature.append(numbers)
            aliases = tuple(self._arrays[other][0] for other in numbers)
            self._contents[id(result)] = result, self._contents[id(result)][1]._replace(aliases=aliases)

    def _container(self, key: Hashable, values: Values) -> Any:
        first = _present(values)[0]
        if not self._heap.is_mutable(first):  # a function, of which only the cells change
            self._remember(key, first)
            for child in self._heap.children(first):
                self._value([ABSENT if value is ABSENT else child for value in values])
            return first
        if isinstance(key, int):
            result, values = first, [first if id(first) in snapshot else ABSENT for snapshot in self._snapshots]
        else:
            result = self._heap.own(blank_like(first)) if self._heap.owns(first) else blank_like(first)
        self._remember(key, result)
        self._containers.append((result, values))
        pairs = zip(self._snapshots, values, strict=True)
        contents = [ABSENT if value is ABSENT else snapshot[id(value)][1] for snapshot, value in pairs]
        self._contents[id(result)] = result, self._joined_contents(first, contents)
        return result

    def _joined_contents(self, model: Any, contents: Values) -> Contents:
        present = _present(contents)
        conflict = next((each for each in present if _has_conflict(each)), None)
        if conflict is None and isinstance(model, list):
            if len({len(each.values) for each in present}) > 1 or any(rows_in(each.values) for each in present):
                return self._rows([each if each is ABSENT else each.values for each in contents])
        elif conflict is None and isinstance(model, dict | set) and len({each.keys for each in present}) > 1:
            conflict = self._conflict(model, f"the keys of this {type(model).__name__} depend on the path taken")
        if conflict is not None:
            self.signature.append("conflict")
            return conflict
        keys = present[0].keys
        if keys is not None and any(
            each.keys != keys for each in present
        ):  # an instance, with attributes on some paths
            keys = tuple(dict.fromkeys(name for each in present for name in each.keys))
            contents = [each if each is ABSENT else _with_keys(each, keys) for each in contents]
        count = len(_present(contents)[0].values)
        self.signature.append((keys, count))
        columns = [[each if each is ABSENT else each.values[at] for each in contents] for at in range(count)]
        return Contents(keys, tuple(map(self._value, columns)))

    def _conflict(self, model: Any, reason: str) -> Contents:
        conflict = Conflict(reason, self._loop)
        return Contents(None if isinstance(model, list) else (conflict,), () if isinstance(model, set) else (conflict,))

    def _rows(self, lists: Values) -> Contents:
        present = _present(lists)
        layout = common_layout(present, is_dense=any(map(rows_in, present)))
        if layout is None:
            self.signature.append("conflict")
            return self._conflict([], MIXED_ITEMS)
        self.signature.append(layout)
        anchor = new_anchor()
        stale = self._track(anchor, [[] if each is ABSENT else arrays_in(each) for each in lists])
        first = rows_in(present[0])
        if (
            first
            and all(rows_in(each) and _are_same(each[0].columns, first.columns) for each in present)
            and all(self._is_visible(column.contents) for column in first.columns)
        ):
            return Contents(None, (Rows(layout, first.columns, anchor),))
        columns = [Traced(None, kind) for kind in layout.column_kinds()]
        for place, column in enumerate(columns):
            self._phi(column, [ABSENT if x is ABSENT or stale else partial(_column, x, layout, place) for x in lists])
        return Contents(None, (Rows(layout, columns, anchor),))

    def _freeze_shared(self) -> None:
        holders: dict[tuple[int, int], int] = defaultdict(int)
        for _, values in self._containers:
            for path, value in enumerate(values):
                holders[path, id(value)] += value is not ABSENT
        for result, values in self._containers:
            reasons = [
                self._heap.why_frozen(value) or (holders[path, id(value)] > 1 and _SHARED)
                for path, value in enumerate(values)
            ]
            if (reason := next(filter(None, reasons), None)) and not isinstance(result, Record):
                self._heap.freeze(result, reason)
                self.signature.append("frozen")


def _column(items: Sequence[Any], layout: Layout, place: int) -> Traced:
    return to_rows(items, layout).columns[place]


def _filler(kind: Kind) -> Tensor:
    """Return a value of this kind for a path that will never read it."""
    if kind == LIST_KIND:
        return empty_list(as_traced(0).kind).tensor
    value = np.full((0,) * (kind.ndim or 0), b"" if kind.dtype.kind == "O" else 0, kind.dtype)
    return call(
        "Const",
        value=value,
        dtype=as_dtype(kind.dtype),
        **dict[str, Any]({FILLER_ATTR: True} if kind.ndim != 0 else {}),
    )


def _present(values: Values) -> list[Any]:
    return [value for value in values if value is not ABSENT]


def _are_same(ones: Sequence[Any], others: Sequence[Any]) -> bool:
    return len(ones) == len(others) and all(one is other for one, other in zip(ones, others, strict=True))


def _flat(pairs: Sequence[tuple[Any, Any]]) -> list[Any]:
    return [part for pair in pairs for part in pair]


def _is_array(value: Any) -> bool:
    return isinstance(value, Traced) and value.is_array


def _is_equal_constant(one: Any, other: Any) -> bool:
    if type(one) is not type(other) or isinstance(one, Traced):
        return False
    return repr(one) == repr(other) if isinstance(one, float | complex | np.generic) else (one == other) is True


def _has_conflict(contents: Contents) -> bool:
    return any(isinstance(each, Conflict) for each in (contents.keys or contents.values)[:1])


def _with_keys(contents: Contents, keys: tuple[Any, ...]) -> Contents:
    fields = dict(zip(contents.keys or (), contents.values, strict=True))
    return Contents(keys, tuple(fields.get(key, UNBOUND) for key in keys))
