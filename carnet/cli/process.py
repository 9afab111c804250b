"""Settings for the whole process, which the commands own and a library must leave alone."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def tune_process() -> None:
    # oneDNN compiles a kernel per shape, and ragged batches have more than its default 1,024.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "4096")
    if platform.libc_ver()[0] == "glibc":
        # Keep freed blocks: a fresh mapping for each large tensor costs a fault on every page.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**28)
        mallopt(_M_TRIM_THRESHOLD, 2**30)
