"""Ops on each string of a tensor. Strings are bytes, and positions count bytes unless `unit` is "UTF8_CHAR"."""

# ruff: noqa: I001
from jitflow.build.domains.strings import (
    as_string, format, join, length, lower, reduce_join, regex_full_match, regex_replace, split, strip, substr,
    to_hash_bucket, to_hash_bucket_fast, to_hash_bucket_strong, to_number, unsorted_segment_join, upper,
)  # fmt: skip

__all__ = [
    "as_string", "format", "join", "length", "lower", "reduce_join", "regex_full_match", "regex_replace", "split",
    "strip", "substr", "to_hash_bucket", "to_hash_bucket_fast", "to_hash_bucket_strong", "to_number",
    "unsorted_segment_join", "upper",
]  # fmt: skip
