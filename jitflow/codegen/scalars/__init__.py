"""Compiles the scalar Python functions of `jf.elementwise`, for the CPU and for GPUs.

Python defines what a function means. The compiled code is a fast path: it gives what Python would, or it faults, and
Python then runs the call. So it faults where Python would raise, where an int outgrows 64 bits, and on any path through
the function that holds something with no translation.
"""
