"""Ops on lists, queues and the other things that outlast one node."""
