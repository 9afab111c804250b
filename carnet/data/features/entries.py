"""The folders of the feature cache, and which of them a running process is using."""

import gc
import os
import shutil
import uuid
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from carnet.files import feature_cache_root


def list_entries() -> dict[str, Path]:
    abouts = sorted(feature_cache_root().glob("*/about.json"))
    return {about.parent.name: about.parent for about in abouts}


@contextmanager
def entries_locked() -> Iterator[None]:
    """No other process makes, claims or clears an entry during this block."""
    with ExitStack() as held:
        with suppress(OSError):  # a read-only cache can still be read
            feature_cache_root().mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(feature_cache_root() / "entries.lock"))
        yield


def claim(entry: Path, user: object) -> None:
    """Keep the entry from being cleared while `user` exists. A killed process holds nothing."""
    lock = FileLock(entry / f"{uuid.uuid4().hex}.user", thread_local=False)
    with suppress(OSError):
        lock.acquire()
        weakref.finalize(user, _release, lock, os.getpid())


def _release(lock: BaseFileLock, owner: int) -> None:
    if os.getpid() == owner:  # and not a forked loader worker
        lock.release()
        with suppress(OSError):
            Path(lock.lock_file).unlink()


def clear_unless_in_use(entry: Path) -> bool:
    gc.collect()  # a finished run in this very process gives up its claims
    with entries_locked():
        try:
            for user in entry.glob("*.user"):
                with FileLock(user, timeout=0):
                    pass
        except Timeout:
            return False
        shutil.rmtree(entry)
    return True
