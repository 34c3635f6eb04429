"""Saves and restores a session's variables and other resources."""
