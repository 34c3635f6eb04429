"""Elementwise ops, each written once as a scalar expression, and reductions."""
