"""What `planish build` can write for a CGRA, and who reads it."""

from planish.targets.base import OutputFormat

CONFIGURATION = OutputFormat(
    "config",
    file_suffixes=(".yaml", ".yml"),
    readers="Only Planish's simulator runs this configuration. Its layout is Zeonica's, but Zeonica does not run it.",
)
TASKFLOW = OutputFormat(
    "mlir",
    file_suffixes=(".mlir",),
    readers="Planish compiles this Taskflow IR again. No outside tool is known to accept it, not even Neura.",
)
