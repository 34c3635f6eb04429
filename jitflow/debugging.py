"""Checks that fail a run. Outside a loop or branch, a check runs only if something waits for it."""

# ruff: noqa: I001
from jitflow.build.domains.debugging import (
    assert_all_finite, assert_equal, assert_greater, assert_greater_equal, assert_less, assert_less_equal, assert_near,
    assert_non_negative, assert_none_equal, assert_positive, assert_rank, check_numerics,
)  # fmt: skip
from jitflow.build.utilities import Assert

__all__ = [
    "Assert", "assert_all_finite", "assert_equal", "assert_greater", "assert_greater_equal", "assert_less",
    "assert_less_equal", "assert_near", "assert_non_negative", "assert_none_equal", "assert_positive", "assert_rank",
    "check_numerics",
]  # fmt: skip
