"""The BSDs."""

from planish.system.posix import PROCESSOR_AND_VENDOR, CLibrary, System

FREEBSD = System("freebsd", rf"{PROCESSOR_AND_VENDOR}-freebsd[\d.]*", CLibrary(monotonic_clock=4))
NETBSD = System("netbsd", rf"{PROCESSOR_AND_VENDOR}-netbsd[\d.]*", CLibrary(monotonic_clock=3))
OPENBSD = System("openbsd", rf"{PROCESSOR_AND_VENDOR}-openbsd[\d.]*", CLibrary(monotonic_clock=3))
