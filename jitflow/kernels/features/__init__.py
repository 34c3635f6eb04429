"""Native kernels for input features: tables, sparse tensors and Examples."""
