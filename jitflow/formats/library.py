"""FunctionDefLibrary, to and from a graph's `Library`."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial

from jitflow import dtypes, protos
from jitflow.errors import InvalidArgumentError
from jitflow.formats.nodes import Decoder, encode_attr, encode_attrs, encode_node
from jitflow.graph.functions import Function, Library
from jitflow.ops.signature import Arg
from jitflow.protos import Message


def decode_library(proto: Message) -> Library:
    loaders: dict[str, Callable[[], Function]] = {}
    decoder = Decoder()
    for function in proto.function:
        # Bytes, because a message would keep the whole file alive, and its owner could change it.
        name, loader = function.signature.name, cache(partial(_decode_function, decoder, function.SerializeToString()))
        if loaders.setdefault(name, loader) is not loader and loaders[name]().content_key() != loader().content_key():
            raise InvalidArgumentError(f"two different functions are named '{name}'")
    gradients: dict[str, str] = {}
    for pair in proto.gradient:
        if gradients.setdefault(pair.function_name, pair.gradient_func) != pair.gradient_func:
            raise InvalidArgumentError(f"function '{pair.function_name}' has two different gradients")
    return Library(loaders, gradients)


def _decode_function(decoder: Decoder, serialized: bytes) -> Function:
    proto = protos.FunctionDef.FromString(serialized)
    signature = proto.signature
    return Function(
        name=signature.name,
        inputs=tuple(map(_decode_arg, signature.input_arg)),
        outputs=tuple(map(_decode_arg, signature.output_arg)),
        nodes=tuple(map(decoder.node, proto.node_def)),
        returns=dict(proto.ret),
        control_returns=dict(proto.control_ret),
        attr_types={attr.name: attr.type for attr in signature.attr},
        attr_defaults={a.name: decoder.attr(a.default_value) for a in signature.attr if a.HasField("default_value")},
        attrs=decoder.attrs(proto.attr),
        is_stateful=signature.is_stateful,
    )


def _decode_arg(proto: Message) -> Arg:
    dtype = dtypes.from_code(proto.type) if proto.type else None
    attrs = proto.type_attr or None, proto.number_attr or None, proto.type_list_attr or None
    return Arg(proto.name, dtype, *attrs, proto.is_ref)


def encode_library(library: Library, proto: Message) -> None:
    for name in library.loaders:
        _encode_function(library.function(name), proto.function.add())
    for name, gradient in library.gradients.items():
        proto.gradient.add(function_name=name, gradient_func=gradient)


def _encode_function(function: Function, proto: Message) -> None:
    signature = proto.signature
    signature.name, signature.is_stateful = function.name, function.is_stateful
    for arg in function.inputs:
        _add_arg(arg, signature.input_arg)
    for arg in function.outputs:
        _add_arg(arg, signature.output_arg)
    signature.control_output.extend(function.control_returns)
    for name, kind in function.attr_types.items():
        attr = signature.attr.add(name=name, type=kind)
        if name in function.attr_defaults:
            encode_attr(function.attr_defaults[name], attr.default_value)
    for node in function.nodes:
        encode_node(node, proto.node_def.add())
    proto.ret.update(function.returns)
    proto.control_ret.update(function.control_returns)
    encode_attrs(function.attrs, proto.attr)


def _add_arg(arg: Arg, args: Message) -> None:
    args.add(
        name=arg.name,
        type=arg.dtype and arg.dtype.code,
        type_attr=arg.type_attr,
        number_attr=arg.count_attr,
        type_list_attr=arg.list_attr,
        is_ref=arg.is_ref,
    )
