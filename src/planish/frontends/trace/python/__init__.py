"""What tracing alone cannot see of a Python function: its `for` loops, and the arrays that it makes with NumPy.

`source` compiles the function again with hooks, `hooks` answers them, and `rolling` keeps a loop as a loop.
"""

from planish.frontends.trace.python.hooks import callee

__all__ = ["callee"]
