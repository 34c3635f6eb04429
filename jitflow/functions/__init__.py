"""`@jf.function`: converts a Python function to a graph by interpreting its bytecode over traced values."""
