"""Emitted loops for the kernels that update variables and draw random numbers."""
