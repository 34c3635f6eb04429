"""Runs the partitions of a plan on several devices, in this process or on a cluster."""
