"""Examples and other serialized messages, look-up tables, and the files that fill those."""
