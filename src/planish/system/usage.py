"""How much memory this process has used."""

import ctypes
import sys
from pathlib import Path


def peak_bytes() -> int:
    """The most that was ever resident at once."""
    if sys.platform == "win32":
        counters = (ctypes.c_uint64 * 9)()  # PROCESS_MEMORY_COUNTERS, whose second word is the peak working set
        this_process = ctypes.c_void_p(-1)
        ctypes.WinDLL("kernel32").K32GetProcessMemoryInfo(this_process, counters, ctypes.sizeof(counters))
        return counters[1]
    if sys.platform == "linux":  # where getrusage would count the peak of the process that started this one
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) << 10
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak << 10
