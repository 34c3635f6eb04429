"""Native kernels for the array ops. Where only bytes move, one kernel serves every dtype."""
