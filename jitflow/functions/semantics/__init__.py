"""What each instruction, operator and call means for the values of the interpreter."""
