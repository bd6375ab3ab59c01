"""Writes a mapped program as Taskflow IR."""
