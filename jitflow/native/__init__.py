"""Values, memory and threads as machine code sees them; compiling, caching and loading that code."""
