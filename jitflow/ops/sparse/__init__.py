"""Ops on sparse and ragged tensors, which graphs hold as several dense ones."""
