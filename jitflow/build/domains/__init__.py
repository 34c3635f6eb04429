"""The builders of one field each, which the public namespaces such as `jitflow.nn` and `jitflow.image` hand out."""
