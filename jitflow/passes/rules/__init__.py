"""The rewrites: each module holds the rules of one pass."""
