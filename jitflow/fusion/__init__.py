"""Passes that join nodes into larger kernels."""
