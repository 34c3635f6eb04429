"""Tiered compilation: the interpreted, unfused and fused executables of a plan, and the choice among them."""
