"""An op's inputs and outputs, read from text such as `values: N*T, axis: Tidx -> output: T`.

An argument's type is a dtype's name or a type attr. `N*T` is a list as long as the attr `N` says, `*Ts` is a list
with one tensor for each dtype in the attr `Ts`, and `&T` is a reference to a TF1 variable.
An input marked `@T` reaches the kernel as a `Held`, so that it can be stored or passed on without a copy.
Any other `T` is an array, of objects if its elements are lists or resources.
Type attrs are limited and given defaults by text such as `T: float|int32, Tidx: index = int32`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from jitflow import dtypes
from jitflow.dtypes import DType
from jitflow.errors import InvalidArgumentError
from jitflow.ops.attrs import Attrs

MOST_LIST_ITEMS = 1 << 20


def _of_kinds(kinds: str) -> frozenset[DType]:
    return frozenset(dtype for dtype in dtypes.ALL if dtype.kind in kinds)


_DTYPES = {dtype.name: dtype for dtype in dtypes.ALL}
_TYPE_SETS = {name: frozenset([dtype]) for name, dtype in _DTYPES.items()} | {
    "float": _of_kinds("f"),
    "int": _of_kinds("iu"),
    "signed": _of_kinds("i"),
    "complex": _of_kinds("c"),
    "real": _of_kinds("iuf"),
    "number": _of_kinds("iufc"),
    "index": frozenset([dtypes.int32, dtypes.int64]),
}


class Arg(NamedTuple):
    name: str
    dtype: DType | None = None
    type_attr: str | None = None
    count_attr: str | None = None
    list_attr: str | None = None
    is_ref: bool = False
    is_held: bool = False

    @property
    def is_list(self) -> bool:
        return bool(self.count_attr or self.list_attr)

    def types(self, attrs: Attrs) -> tuple[DType, ...]:
        if self.list_attr:
            return tuple(attrs[self.list_attr])
        dtype = attrs[self.type_attr] if self.type_attr else self.dtype
        count = attrs[self.count_attr] if self.count_attr else 1
        if not 0 <= count <= MOST_LIST_ITEMS:
            raise InvalidArgumentError(f"attr '{self.count_attr}' is {count}, outside 0 to {MOST_LIST_ITEMS}")
        return (dtype,) * count  # type: ignore[return-value]


class TypeLimit(NamedTuple):
    allowed: frozenset[DType] | None
    default: DType | None


class Ports(NamedTuple):
    """A signature with its attrs filled in: a dtype for each input and output, and which of them are references."""

    input_types: tuple[DType, ...]
    output_types: tuple[DType, ...]
    ref_inputs: frozenset[int]
    ref_outputs: frozenset[int]
    held_inputs: frozenset[int] = frozenset()
    unsupported_attr: str = ""  # a type attr whose dtype the kernel does not take


class Signature(NamedTuple):
    inputs: tuple[Arg, ...]
    outputs: tuple[Arg, ...]
    limits: dict[str, TypeLimit]

    @staticmethod
    def parse(args: str, types: str = "") -> Signature:
        inputs, _, outputs = args.partition("->")
        return Signature(_parse_args(inputs), _parse_args(outputs), dict(map(_parse_limit, _entries(types))))

    def attr_kinds(self) -> dict[str, str]:
        """Return the attrs that the arguments name, each with the annotation that a kernel would give it."""
        kinds = dict.fromkeys(self.limits, "DType")
        for arg in self.inputs + self.outputs:
            named = {arg.type_attr: "DType", arg.count_attr: "int", arg.list_attr: "tuple[DType, ...]"}
            kinds |= {name: kind for name, kind in named.items() if name}
        return kinds

    def ports(self, attrs: Attrs) -> Ports:
        inputs, ref_inputs, held_inputs = _expand(self.inputs, attrs)
        outputs, ref_outputs, _ = _expand(self.outputs, attrs)
        unsupported = next((name for name in self.limits if self.unsupported_type(name, attrs)), "")
        return Ports(inputs, outputs, ref_inputs, ref_outputs, held_inputs, unsupported)

    def unsupported_type(self, name: str, attrs: Attrs) -> DType | None:
        """Return the first dtype in a type attr that is outside its limit, not counting those with no kernels."""
        allowed, given = self.limits[name].allowed, attrs[name] if isinstance(attrs[name], tuple) else [attrs[name]]
        return next((dtype for dtype in given if allowed and dtype not in allowed and dtype.kind != "V"), None)

    def check_type(self, name: str, attrs: Attrs) -> None:
        if dtype := self.unsupported_type(name, attrs):
            allowed = ", ".join(sorted(map(str, self.limits[name].allowed or ())))
            raise InvalidArgumentError(f"attr '{name}' cannot be {dtype}; it may be {allowed}")

    def implied_attrs(self, input_types: Sequence[DType | None], attrs: Attrs) -> dict[str, Any]:
        """Return the type and length attrs that follow from the inputs. At most one list's length may be left open."""
        implied = dict(attrs)
        lengths = [_length(arg, attrs) for arg in self.inputs]
        spare = len(input_types) - sum(length for length in lengths if length is not None)
        start = 0
        for arg, length in zip(self.inputs, lengths, strict=True):
            count = max(spare // lengths.count(None), 0) if length is None else length
            types, start = tuple(input_types[start : start + count]), start + count
            if arg.count_attr:
                implied.setdefault(arg.count_attr, count)
            if arg.list_attr and None not in types:
                implied.setdefault(arg.list_attr, types)
            if arg.type_attr and types and types[0] is not None:
                implied.setdefault(arg.type_attr, types[0])
        return implied


def _length(arg: Arg, attrs: Attrs) -> int | None:
    if arg.list_attr:
        return len(attrs[arg.list_attr]) if arg.list_attr in attrs else None
    return attrs.get(arg.count_attr) if arg.count_attr else 1


def _expand(args: tuple[Arg, ...], attrs: Attrs) -> tuple[tuple[DType, ...], frozenset[int], frozenset[int]]:
    types: list[DType] = []
    refs: list[int] = []
    held: list[int] = []
    for arg in args:
        start = len(types)
        types += arg.types(attrs)
        if arg.is_ref:
            refs += range(start, len(types))
        if arg.is_held:
            held += range(start, len(types))
    return tuple(types), frozenset(refs), frozenset(held)


def _entries(text: str) -> list[tuple[str, str]]:
    pairs = (entry.split(":") for entry in text.split(",") if entry.strip())
    return [(name.strip(), spec.replace(" ", "")) for name, spec in pairs]


def _parse_args(text: str) -> tuple[Arg, ...]:
    args = []
    for name, spec in _entries(text):
        is_ref, is_held = spec.startswith("&"), spec.startswith("@")
        count, star, kind = spec.lstrip("&@").rpartition("*")
        if star and not count:
            args.append(Arg(name, list_attr=kind, is_ref=is_ref, is_held=is_held))
        else:
            type_attr = None if kind in _DTYPES else kind
            args.append(Arg(name, _DTYPES.get(kind), type_attr, count or None, None, is_ref, is_held))
    return tuple(args)


def _parse_limit(entry: tuple[str, str]) -> tuple[str, TypeLimit]:
    name, spec = entry
    sets, _, default = spec.partition("=")
    allowed = None if sets == "any" else frozenset().union(*(_TYPE_SETS[part] for part in sets.split("|")))
    return name, TypeLimit(allowed, _DTYPES[default] if default else None)
