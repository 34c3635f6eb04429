"""The part of the executor that Numba compiles. It works on raw memory, and runs as plain Python until then."""
