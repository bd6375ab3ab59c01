"""Vector loops for pointwise work and reductions."""
