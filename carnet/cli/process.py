"""Settings for the whole process, which the commands own and a library must leave alone."""

import ctypes
import gc
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def tune_process() -> None:
    # Importing torch makes a million lasting objects, which the collector would scan over and over.
    gc.set_threshold(100_000, 20, 100)
    if platform.libc_ver()[0] == "glibc":
        # Keep freed blocks: a fresh mapping for each large tensor costs a fault on every page.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**28)
        mallopt(_M_TRIM_THRESHOLD, 2**30)
