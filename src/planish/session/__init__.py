"""onnxruntime's interface, so that code and libraries written for it run on Planish.

Stored pickles of sessions look for these classes here.
"""

from planish.session.binding import IOBinding
from planish.session.inference import InferenceSession
from planish.session.options import ExecutionMode, GraphOptimizationLevel, RunOptions, SessionOptions
from planish.session.providers import get_available_providers
from planish.session.values import OrtValue

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
]
