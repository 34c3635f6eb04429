"""What the interpreter holds: its values, its heap, what it has captured, and the join of several paths."""
