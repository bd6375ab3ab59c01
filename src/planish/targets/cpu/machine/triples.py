"""The systems that code can be built for."""

from planish.base.errors import UnsupportedError
from planish.system import HOST, system_of
from planish.system.base import CLibrary, ObjectJoiner, System


def check_triple(triple: str) -> System:
    """LLVM takes any text, and for a system that it does not know it gives code for Linux."""
    system = system_of(triple)
    if system is None:
        raise UnsupportedError(
            f"cannot build for {triple}: a triple is for 64-bit x86 or Arm, with Linux, Android, a BSD, macOS or no "
            "system, as aarch64-linux-gnu is; for Windows give x86_64-pc-windows-msvc, or with MinGW "
            "x86_64-w64-windows-gnu"
        )
    return system


def object_joiner(triple: str) -> ObjectJoiner:
    """What makes the one object file of C output."""
    return check_triple(triple).join_objects


def c_library(triple: str) -> CLibrary:
    """What code for this triple may call. The only triple that is never checked is that of this process."""
    return (system_of(triple) or HOST).c_library
