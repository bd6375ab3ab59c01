"""Loads and runs the native code of the CPU target."""
