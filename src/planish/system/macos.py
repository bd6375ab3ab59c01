"""Apple's systems. Their objects are Mach-O, which Planish can load and cannot join."""

from planish.system.posix import PROCESSOR, CLibrary, System

_C_LIBRARY = CLibrary(monotonic_clock=6)

MACOS = System("darwin", rf"{PROCESSOR}-apple-(darwin|macosx?)[\d.]*", _C_LIBRARY, join_objects=None)
IOS = System("ios", rf"{PROCESSOR}-apple-ios[\d.]*", _C_LIBRARY, join_objects=None)
