"""The BSDs."""

from planish.system.base import CLibrary
from planish.system.posix import PROCESSOR_AND_VENDOR, Posix

FREEBSD = Posix("freebsd", rf"{PROCESSOR_AND_VENDOR}-freebsd[\d.]*", CLibrary(monotonic_clock=4))
NETBSD = Posix("netbsd", rf"{PROCESSOR_AND_VENDOR}-netbsd[\d.]*", CLibrary(monotonic_clock=3))
OPENBSD = Posix("openbsd", rf"{PROCESSOR_AND_VENDOR}-openbsd[\d.]*", CLibrary(monotonic_clock=3))
