"""The systems that code can be built for."""

import re

from planish.base.errors import UnsupportedError

# Kernels assume 64-bit pointers, little-endian data, pthreads, and the calling convention of Unix.
_PROCESSOR = r"(x86_64|aarch64|arm64)"
_VENDOR = r"(-(?!windows|win32|mingw|cygwin|darwin|macos|uefi)\w+)?"
_ELF = rf"{_PROCESSOR}{_VENDOR}-(linux(-(gnu|musl|android\d*))?|(free|net|open)bsd[\d.]*|(none-|unknown-)?elf|none)"
_APPLE = rf"{_PROCESSOR}-apple-(darwin|macosx?|ios)[\d.]*"


def check_triple(triple: str, *, needs_elf: bool) -> None:
    """LLVM takes any text, and for a system that it does not know it gives code for Linux."""
    if re.fullmatch(_ELF, triple):
        return
    if not re.fullmatch(_APPLE, triple):
        raise UnsupportedError(
            f"cannot build for {triple}: a triple is for 64-bit x86 or Arm, with Linux, Android, a BSD, macOS or no "
            "system, as aarch64-linux-gnu is; Windows is not supported"
        )
    if needs_elf:
        raise UnsupportedError(f"C output is for systems with ELF objects, such as Linux, and not {triple}")
