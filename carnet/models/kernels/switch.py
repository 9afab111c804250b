"""The one switch for every fast path: `accelerate=false` leaves plain PyTorch."""

from collections.abc import Iterator
from contextlib import contextmanager

_accelerated = True  # not a ContextVar: loader threads and autograd's own must see it too


def is_accelerated() -> bool:
    return _accelerated


@contextmanager
def acceleration(enabled: bool) -> Iterator[None]:
    global _accelerated
    before, _accelerated = _accelerated, enabled
    try:
        yield
    finally:
        _accelerated = before
