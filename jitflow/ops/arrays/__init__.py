"""Ops that make, cut, join, rearrange and search arrays.

Each op's rules for its arguments are written once, in its shape rule. The kernel applies them to its real inputs
by calling that rule with `shaped` and `valued` facts.
"""
