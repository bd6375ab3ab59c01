"""The result of one compilation."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from planish.frontends.convention import Convention
    from planish.report.report import Report
    from planish.runtime.executable import Executable


@dataclass(frozen=True)
class Compiled:
    executable: Executable
    report: Report
    convention: Convention | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    """What the model's file says besides its graph: ONNX's facts for `InferenceSession`, TFLite's state and scales."""
