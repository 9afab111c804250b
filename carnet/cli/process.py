"""Settings for the whole process, which the commands own and a library must leave alone."""

import ctypes
import gc
import math
import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
# How long an OpenMP thread spins before it sleeps: turns for GNU's, and ms for Intel's and LLVM's.
# By default it spins for milliseconds, on the very core that a displaced thread is waiting for.
_SHORT_SPIN = {"GOMP_SPINCOUNT": "2000", "KMP_BLOCKTIME": "1"}


def tune_process() -> None:
    """Call this before importing torch, whose OpenMP reads the environment as it loads."""
    _share_the_processor()
    # Importing torch makes a million lasting objects, which the collector would scan over and over.
    gc.set_threshold(100_000, 20, 100)
    if platform.libc_ver()[0] == "glibc":
        # Keep freed blocks: a fresh mapping for each large tensor costs a fault on every page.
        mallopt = ctypes.CDLL(None).mallopt
        if not mallopt(_M_MMAP_THRESHOLD, 2**28):
            mallopt(_M_MMAP_THRESHOLD, 2**25)  # the most that an older glibc takes
        mallopt(_M_TRIM_THRESHOLD, 2**30)


def _share_the_processor() -> None:
    if "OMP_WAIT_POLICY" not in os.environ:
        for name, value in _SHORT_SPIN.items():
            os.environ.setdefault(name, value)
    quota = min(cpu_quotas(), default=math.inf)
    is_limited = quota < math.inf and math.ceil(quota) < len(os.sched_getaffinity(0))
    if is_limited and "MKL_NUM_THREADS" not in os.environ:
        os.environ.setdefault("OMP_NUM_THREADS", str(math.ceil(quota)))


def cpu_quotas(root: Path = Path("/")) -> Iterator[float]:
    """The limits, in cores, of Linux's control groups, such as `docker --cpus` sets.

    PyTorch starts a thread for each of the machine's cores regardless.
    """
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, own = line.split(":", 2)
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            for group in (path := Path(own.lstrip("/")), *path.parents):
                folder = root / "sys/fs/cgroup" / controllers / group
                with suppress(OSError, ValueError):  # no limit reads "max", or -1 in version 1
                    quota, period = " ".join((folder / name).read_text() for name in files).split()
                    if int(quota) > 0:
                        yield int(quota) / int(period)
