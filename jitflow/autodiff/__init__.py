"""Reverse-mode differentiation, as a transformation of the graph."""
