"""Partitions on the workers of a Dask cluster. Only a session that is given a cluster imports this package."""
