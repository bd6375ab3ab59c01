"""Analyses and rewrites of the loops of routines. None changes a result, not even how a float rounds."""
