"""A code object as instructions that are the same in every Python version, and its control-flow graph."""
