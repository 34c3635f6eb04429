"""Message classes for the .proto files in this folder: `protos.GraphDef`, `protos.Example` and so on.

They live in a private descriptor pool, so they never clash with TensorFlow's, and they are made from a serialized
descriptor set, which every protobuf version reads. `tools/compile_protos.py` regenerates that set.
"""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any

DESCRIPTOR_SET = Path(__file__).with_name("descriptors.binpb")

Message = Any  # the classes are made at run time


@cache
def _pool() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool

    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(DESCRIPTOR_SET.read_bytes()).file:
        pool.AddSerializedFile(file.SerializeToString())
    return pool


def __getattr__(name: str) -> Any:
    if not name[:1].isupper():
        raise AttributeError(name)
    from google.protobuf import message_factory

    try:
        descriptor = _pool().FindMessageTypeByName(f"jitflow.{name}")
    except KeyError:
        raise AttributeError(name) from None
    return globals().setdefault(name, message_factory.GetMessageClass(descriptor))
