"""Replaces files so that a reader finds the old contents or the new, whatever happens to the writer."""
