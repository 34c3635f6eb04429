"""What happens outside the graph while it runs: ops, printing, yielding, sources and random generators."""
