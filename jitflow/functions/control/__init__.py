"""The interpreter, which turns branches and loops on traced values into conds and loops of the graph."""
