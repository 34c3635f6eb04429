"""Emitters of LLVM IR."""
