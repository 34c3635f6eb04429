"""Reading files, and decoding bytes: images, numbers, CSV and `tf.train.Example`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jitflow import dtypes
from jitflow.build.arrays import integers, reshape
from jitflow.build.core import DTypeLike, TensorLike, apply_op, call, composite, convert_to_tensor, shape_attr
from jitflow.build.domains.sparse import SparseTensor
from jitflow.build.tensor import Tensor
from jitflow.dtypes import as_dtype
from jitflow.errors import InvalidArgumentError


class FixedLenFeature(NamedTuple):
    """A feature of one shape. With no default, every example must have it."""

    shape: Sequence[int]
    dtype: DTypeLike
    default_value: Any = None


class VarLenFeature(NamedTuple):
    """A list of any length, which is given as a `SparseTensor`."""

    dtype: DTypeLike


def read_file(filename: TensorLike, name: str | None = None) -> Tensor:
    """Return the bytes of a file, read anew in each run."""
    return call("ReadFile", filename, name=name)


@composite
def parse_example(
    serialized: TensorLike, features: Mapping[str, FixedLenFeature | VarLenFeature], *, name: str | None = None
) -> dict[str, Any]:
    """Return the features of one serialised example, or of a vector of them."""
    dense = {key: feature for key, feature in features.items() if isinstance(feature, FixedLenFeature)}
    sparse = {key: feature for key, feature in features.items() if isinstance(feature, VarLenFeature)}
    if not features or len(dense) + len(sparse) != len(features):
        raise InvalidArgumentError("features must map one or more keys to a FixedLenFeature or a VarLenFeature")
    attrs = {
        "num_sparse": len(sparse),
        "sparse_types": tuple(as_dtype(feature.dtype) for feature in sparse.values()),
        "dense_shapes": tuple(shape_attr(feature.shape) for feature in dense.values()),
        "ragged_value_types": (),
        "ragged_split_types": (),
    }
    inputs = [serialized, [], [*sparse], [*dense], [], *map(_default_of, dense.values())]
    outputs, count = apply_op("ParseExampleV2", inputs, attrs, name).outputs, len(sparse)
    parsed: dict[str, Any] = {key: SparseTensor(*outputs[k : 3 * count : count]) for k, key in enumerate(sparse)}
    return parsed | dict(zip(dense, outputs[3 * count :], strict=True))


parse_single_example = parse_example


def _default_of(feature: FixedLenFeature) -> Tensor:
    if feature.default_value is None:
        return convert_to_tensor([], feature.dtype)
    return reshape(convert_to_tensor(feature.default_value, feature.dtype), list(feature.shape))


def decode_csv(
    records: TensorLike,
    record_defaults: Sequence[TensorLike],
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    select_cols: Sequence[int] | None = None,
    name: str | None = None,
) -> list[Tensor]:
    """Return a tensor for each column, of its default's dtype. An empty default makes the column required."""
    attrs = {
        "field_delim": field_delim,
        "use_quote_delim": use_quote_delim,
        "na_value": na_value,
        "select_cols": integers(select_cols or ()),
    }
    return apply_op("DecodeCSV", [records, *record_defaults], attrs, name).outputs


def decode_raw(
    input_bytes: TensorLike,
    out_type: DTypeLike,
    little_endian: bool = True,
    fixed_length: TensorLike = None,
    name: str | None = None,
) -> Tensor:
    """Read each string's bytes as a vector of numbers. With `fixed_length`, each is first cut or padded to that."""
    op, length = ("DecodeRaw", []) if fixed_length is None else ("DecodePaddedRaw", [fixed_length])
    return call(op, input_bytes, *length, out_type=as_dtype(out_type), little_endian=little_endian, name=name)


def decode_base64(input: TensorLike, name: str | None = None) -> Tensor:
    """Return the bytes that each string of web-safe base 64 stands for."""
    return call("DecodeBase64", input, name=name)


def encode_base64(input: TensorLike, pad: bool = False, name: str | None = None) -> Tensor:
    """Return each string in web-safe base 64."""
    return call("EncodeBase64", input, pad=pad, name=name)


def decode_image(
    contents: TensorLike,
    channels: int | None = None,
    dtype: DTypeLike = dtypes.uint8,
    name: str | None = None,
    expand_animations: bool = True,
) -> Tensor:
    """Decode a JPEG, PNG, BMP, GIF or WebP file to [height, width, channels], after the frames of an expanded one."""
    attrs = {"channels": channels or 0, "dtype": as_dtype(dtype), "expand_animations": expand_animations}
    return apply_op("DecodeImage", [contents], attrs, name).outputs[0]


def decode_jpeg(contents: TensorLike, channels: int = 0, ratio: int = 1, *, name: str | None = None) -> Tensor:
    """Return a JPEG file as [height, width, channels], made `ratio` times smaller."""
    return call("DecodeJpeg", contents, channels=channels, ratio=ratio, name=name)


def decode_png(
    contents: TensorLike, channels: int = 0, dtype: DTypeLike = dtypes.uint8, name: str | None = None
) -> Tensor:
    """Return a PNG file as [height, width, channels]."""
    return call("DecodePng", contents, channels=channels, dtype=as_dtype(dtype), name=name)


def decode_gif(contents: TensorLike, name: str | None = None) -> Tensor:
    """Return a GIF file as [frames, height, width, 3]."""
    return call("DecodeGif", contents, name=name)


def decode_bmp(contents: TensorLike, channels: int = 0, name: str | None = None) -> Tensor:
    """Return a BMP file as [height, width, channels]."""
    return call("DecodeBmp", contents, channels=channels, name=name)
