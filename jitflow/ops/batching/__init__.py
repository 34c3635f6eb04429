"""Batching rules: where each op puts the batch axis of its inputs. They load only when something is batched.

Start with `values.py`, which says what a rule works on, and `rules.py`, which gives the form of one.
"""
