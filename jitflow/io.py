"""Reading files, and decoding bytes: images, numbers, CSV and `tf.train.Example`."""

# ruff: noqa: I001
from jitflow.build.domains.io import (
    FixedLenFeature, VarLenFeature, decode_base64, decode_bmp, decode_csv, decode_gif, decode_image, decode_jpeg,
    decode_png, decode_raw, encode_base64, parse_example, parse_single_example, read_file,
)  # fmt: skip

__all__ = [
    "FixedLenFeature", "VarLenFeature", "decode_base64", "decode_bmp", "decode_csv", "decode_gif", "decode_image",
    "decode_jpeg", "decode_png", "decode_raw", "encode_base64", "parse_example", "parse_single_example", "read_file",
]  # fmt: skip
