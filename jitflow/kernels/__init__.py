"""Native kernels, and the choice of one for a node."""
