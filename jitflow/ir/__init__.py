"""The intermediate representation (IR) between graphs and machine code. It names no node and holds no LLVM."""
