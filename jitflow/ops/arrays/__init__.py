"""Ops that make, cut, join, rearrange and search arrays."""
