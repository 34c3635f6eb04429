"""Nodes, edges and what can be learnt from them."""
