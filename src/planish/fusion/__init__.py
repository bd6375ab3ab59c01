"""From the graph IR to fused groups of the loop IR."""

from planish.fusion.blocks import lower

__all__ = ["lower"]
