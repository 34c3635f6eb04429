"""Native kernels for variables, lists and random numbers."""
