"""Starts runs: finds the plan for a request, initialises variables, converts feeds, and batches calls."""
