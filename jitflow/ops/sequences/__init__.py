"""Recurrent cells as single ops, and the decoding of sequences."""
