"""Runs a plan's GPU partitions through numba.cuda. Only `kind` and `detection` can be imported without it."""
