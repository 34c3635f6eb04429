"""Native kernels for string tensors."""
