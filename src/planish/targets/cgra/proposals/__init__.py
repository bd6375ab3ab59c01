"""Kernels that the compiler did not write: asking for them, testing them, and storing those that are accepted."""
