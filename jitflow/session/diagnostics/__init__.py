"""Tells users what a session does: `explain` before a run, and traces after it."""
