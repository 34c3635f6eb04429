"""Runs a plan's GPU partitions through numba.cuda. Only `kind` may be imported where numba-cuda is missing."""
