"""All that Planish knows about operating systems: those that it runs on, and those that it builds for.

`HOST` answers for this process. Generated code asks `system_of` its triple, which may be another.
"""

import re
import sys

from planish.system.base import System
from planish.system.bsd import FREEBSD, NETBSD, OPENBSD
from planish.system.linux import LINUX
from planish.system.macos import IOS, MACOS
from planish.system.posix import NO_SYSTEM
from planish.system.windows import WINDOWS

SYSTEMS = (LINUX, WINDOWS, MACOS, IOS, FREEBSD, NETBSD, OPENBSD, NO_SYSTEM)

HOST = next((system for system in SYSTEMS if sys.platform.startswith(system.platform)), NO_SYSTEM)


def system_of(triple: str) -> System | None:
    """The system that an LLVM triple names, if it is one of `SYSTEMS`."""
    for system in SYSTEMS:
        if re.fullmatch(system.triples, triple):
            return system
    return None
