"""Processors, their instructions, and LLVM's code generation for them."""
