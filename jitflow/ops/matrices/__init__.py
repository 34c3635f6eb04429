"""Linear algebra, for batches of matrices."""
