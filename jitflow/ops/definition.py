"""The form of an op definition, and the decorator that makes one from a NumPy kernel.

    @op("Tile", "input: T, multiples: Tmultiples -> output: T", "Tmultiples: index = int32", shape=tiled_shape)
    def tile(x: Array, multiples: Array) -> Array:
        return np.tile(x, multiples)

The kernel takes one positional parameter for each input argument (a Python list for a list argument) and returns
one result for each output argument (a tuple if there are several). Its keyword-only parameters declare the op's other
attrs, with their kinds and defaults. Its inputs are read-only, and its results are cast to the declared dtypes.
The shape rule is called in the same way with a `Static` for each tensor, names only the attrs that it needs, and
returns a `Shape` or a `Static` in place of each tensor. Given as `check=` in place of `shape=`, it also checks the
real inputs before each call of the kernel. Further keywords are the op's `Traits`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import InitVar, dataclass
from functools import cache, cached_property
from typing import Any, TypeVar, dataclass_transform

import numpy as np

from jitflow.dtypes import DType
from jitflow.errors import InvalidArgumentError
from jitflow.ops.attrs import Attrs, FunctionAttr, ShapeAttr
from jitflow.ops.environment import Environment
from jitflow.ops.signature import Arg, Ports, Signature
from jitflow.ops.static import UNKNOWN, Static, is_known
from jitflow.ops.traits import Traits

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

_ATTR_CLASSES: dict[str, type | tuple[type, ...]] = {
    "int": int,
    "float": (float, int),
    "bool": bool,
    "str": str,
    "DType": DType,
    "ShapeAttr": ShapeAttr,
    "FunctionAttr": FunctionAttr,
    "Array": np.ndarray,
}

DEFINED: dict[str, OpDef] = {}


@dataclass_transform(kw_only_default=True)
class AttrGroup:
    """Attrs that several kernels and shape rules take together, as one keyword-only parameter.

    A subclass declares them as annotated fields, with their defaults. An instance ignores other attrs.
    """

    def __init__(self, /, **attrs: Any) -> None:
        vars(self).update({name: attrs[name] if name in attrs else getattr(self, name) for name in self.kinds()})

    @classmethod
    @cache
    def kinds(cls) -> dict[str, str]:
        return {name: kind for base in cls.__mro__[::-1] for name, kind in inspect.get_annotations(base).items()}


class Keywords:
    """The keyword-only parameters of a kernel or a shape rule."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._groups: dict[str, Any] = dict.fromkeys(keywords_of(function))
        for name in self._groups:
            declared = function.__globals__.get(function.__annotations__.get(name, ""))
            if isinstance(declared, type) and issubclass(declared, AttrGroup):
                self._groups[name] = declared

    def kinds(self) -> dict[str, str]:
        kinds: dict[str, str] = {}
        for name, group in self._groups.items():
            if name != "env":
                kinds |= group.kinds() if group else {name: self._function.__annotations__[name]}
        return kinds

    def defaults(self) -> dict[str, Any]:
        fields = [(group, name) for group in filter(None, self._groups.values()) for name in group.kinds()]
        of_groups = {name: getattr(group, name) for group, name in fields if hasattr(group, name)}
        return (self._function.__kwdefaults__ or {}) | of_groups

    def values(self, attrs: Attrs, env: Environment | None = None) -> dict[str, Any]:
        return {
            name: group(**attrs) if group else env if name == "env" else attrs[name]
            for name, group in self._groups.items()
        }


@dataclass(eq=False)
class OpDef(Traits):
    name: str
    args: str | Signature
    types: str
    kernel: Callable[..., Any]
    shape: Callable[..., Any] | None = None
    stateful: bool = False  # never folded, merged by CSE or moved out of a loop
    source: bool = False  # has no inputs and gives the same handle in every run, so the kernel is run once for a plan
    traits: InitVar[Mapping[str, Any] | None] = None
    is_checked: bool = False  # the shape rule is applied to the real inputs before the kernel is

    def __post_init__(self, traits: Mapping[str, Any] | None) -> None:
        for name, value in (traits or {}).items():
            if not hasattr(Traits, name):
                raise TypeError(f"op {self.name} declares '{name}', which is not a trait")
            setattr(self, name, value)
        self.stateful = self.stateful or self.source or self.effect is not None

    @cached_property
    def signature(self) -> Signature:
        # Read on first use, since a graph uses few of the ops that are defined.
        return self.args if isinstance(self.args, Signature) else Signature.parse(self.args, self.types)

    @cached_property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.kernel)

    @cached_property
    def _kernel_keywords(self) -> Keywords:
        return Keywords(self.kernel)

    @cached_property
    def _rule_keywords(self) -> Keywords:
        assert self.shape
        return Keywords(self.shape)

    @cached_property
    def attr_kinds(self) -> dict[str, str]:
        return self._kernel_keywords.kinds() | self.signature.attr_kinds()

    @cached_property
    def defaults(self) -> dict[str, Any]:
        types = {name: limit.default for name, limit in self.signature.limits.items() if limit.default}
        return self._kernel_keywords.defaults() | types

    @cached_property
    def _ports_by_types(self) -> tuple[tuple[str, ...], dict[tuple[Any, ...], Ports]]:
        return tuple(self.signature.attr_kinds()), {}

    def complete_attrs(self, attrs: Attrs) -> dict[str, Any]:
        """Return `attrs` with the defaults added. Attrs that the op does not declare are kept and ignored."""
        complete = {**self.defaults, **attrs}
        for name, kind in self.attr_kinds.items():
            if name not in complete:
                raise InvalidArgumentError(f"attr '{name}' is missing")
            if not _is_of_kind(complete[name], kind):
                raise InvalidArgumentError(f"attr '{name}' must be of kind {kind}, not {complete[name]!r:.60}")
        return complete

    def ports(self, attrs: Attrs) -> Ports:
        names, known = self._ports_by_types
        key = tuple([attrs[name] for name in names])
        if key not in known:
            known[key] = self.signature.ports(attrs)
        return known[key]

    def bind(self, attrs: Attrs, env: Environment | None = None) -> Callable[[Sequence[Any]], Any]:
        """Return the kernel as a function of a flat list of inputs. `flatten` takes what it returns."""
        kernel = self._bound(self.kernel, self._kernel_keywords.values(attrs, env), attrs)
        if not (self.is_checked and self.shape):
            return kernel
        check = self._bound(self.shape, self._rule_keywords.values(attrs), attrs)

        def checked(inputs: Sequence[Any]) -> Any:
            check([Static(x.shape, x) for x in inputs])
            return kernel(inputs)

        return checked

    def _bound(self, function: Callable[..., Any], keywords: Attrs, attrs: Attrs) -> Callable[[Sequence[Any]], Any]:
        group = _grouper(self.signature.inputs, attrs)
        return lambda inputs: function(*group(inputs), **keywords)

    def flatten(self, result: Any) -> list[Any]:
        """Return what a kernel or shape rule gave, as one entry for each output."""
        outputs = self.signature.outputs
        if len(outputs) == 1:
            return list(result) if outputs[0].is_list else [result]
        flat: list[Any] = []
        for arg, part in zip(outputs, result if outputs else (), strict=True):
            flat += part if arg.is_list else [part]
        return flat

    def infer(self, inputs: Sequence[Static], attrs: Attrs) -> list[Static]:
        """Return what is known about the outputs, or raise InvalidArgumentError if no run could succeed."""
        if self.shape is None:
            return [UNKNOWN] * len(self.ports(attrs).output_types)
        keywords = self._rule_keywords.values(attrs)
        result = self.shape(*_grouper(self.signature.inputs, attrs)(inputs), **keywords)
        return list(map(_as_static, self.flatten(result), self.ports(attrs).output_types))


def op(
    names: str,
    args: str,
    types: str = "",
    *,
    shape: Callable[..., Any] | None = None,
    check: Callable[..., Any] | None = None,
    stateful: bool = False,
    source: bool = False,
    **traits: Any,
) -> Callable[[Kernel], Kernel]:
    """Define an op, or several that differ only in name (separated by spaces). The kernel stays a plain function."""

    def define(kernel: Kernel) -> Kernel:
        for name in names.split():
            register(OpDef(name, args, types, kernel, shape or check, stateful, source, traits, check is not None))
        return kernel

    return define


def register(definition: OpDef) -> None:
    if DEFINED.setdefault(definition.name, definition) is not definition:
        raise ValueError(f"op {definition.name} is defined twice")


def _as_static(fact: Any, dtype: DType) -> Static:
    """Return the `Static` for what a shape rule gave for one output. Once all its items are known, so is its value."""
    if not isinstance(fact, Static):
        return Static(fact)
    if fact.value is None and is_known(fact.known_items) and fact.shape is not None:
        value = np.array(fact.known_items, dtype)
        return Static(fact.shape, value if fact.shape else value.reshape(()))
    return fact


def keywords_of(function: Callable[..., Any]) -> tuple[str, ...]:
    code = function.__code__
    return code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]


def _is_of_kind(value: Any, kind: str) -> bool:
    if kind.startswith("tuple["):
        item_kind = kind.removeprefix("tuple[").removesuffix(", ...]")
        return isinstance(value, tuple) and all(_is_of_kind(item, item_kind) for item in value)
    # Ops that only passes make have attrs of their own classes.
    return isinstance(value, _ATTR_CLASSES[kind]) if kind in _ATTR_CLASSES else type(value).__name__ == kind


def _grouper(args: tuple[Arg, ...], attrs: Attrs) -> Callable[[Sequence[Any]], Sequence[Any]]:
    if not any(arg.is_list for arg in args):
        return lambda inputs: inputs
    picks: list[int | slice] = []
    start = 0
    for arg in args:
        end = start + len(arg.types(attrs))
        picks.append(slice(start, end) if arg.is_list else start)
        start = end
    return lambda inputs: [list(inputs[pick]) if isinstance(pick, slice) else inputs[pick] for pick in picks]
