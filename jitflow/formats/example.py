"""Writes tf.train.Example messages, for the models that take them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from jitflow import dtypes, protos
from jitflow.convert import natural_dtype, to_array
from jitflow.errors import InvalidArgumentError
from jitflow.protos import Message


def encode_example(features: Mapping[str, Any]) -> bytes:
    """Return a dict as the bytes of a `tf.train.Example`.

    A value is a scalar, a list or an array, which is flattened. Integers and bools become int64, floats become
    float32, and str becomes UTF-8 bytes. None and an empty list give a feature with no values.
    """
    if not isinstance(features, Mapping) or not all(isinstance(name, str) for name in features):
        raise InvalidArgumentError("encode_example takes one dict from feature names to values")
    example = protos.Example(features={})
    for name, value in features.items():
        try:
            _fill(example.features.feature[name], value)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"feature '{name}': {error.message}") from None
    return example.SerializeToString(deterministic=True)


def _fill(feature: Message, value: Any) -> None:
    if value is None or (isinstance(value, list | tuple) and not value):
        return
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    given = natural_dtype(value)
    if given is dtypes.string:
        values, dtype = feature.bytes_list, dtypes.string
    elif given.is_integer or given is dtypes.bool_:
        values, dtype = feature.int64_list, dtypes.int64
    else:
        values, dtype = feature.float_list, dtypes.float32
    values.SetInParent()
    values.value.extend(to_array(value, dtype).ravel().tolist())
