"""Ops on strings, which NumPy kernels see as object arrays of `bytes`."""
