"""Ops on the bits of integers."""

from jitflow.build.families import binary, unary

__all__ = ["bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"]

bitwise_and, bitwise_or, bitwise_xor = binary("BitwiseAnd"), binary("BitwiseOr"), binary("BitwiseXor")
left_shift, right_shift, invert = binary("LeftShift"), binary("RightShift"), unary("Invert")
