"""Whole loops as machine code."""
