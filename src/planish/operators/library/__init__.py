"""Layers, written once with the primitives. A front end only translates names and attributes."""
