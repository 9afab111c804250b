"""A search that does not fit in memory ends in a message."""

from collections.abc import Iterator
from contextlib import contextmanager

from carnet.errors import CarnetError

# On the CPU and on Apple silicon, torch and oneDNN have no exception of their own for it.
_SYMPTOMS = ("allocate memory", "of memory", "not enough memory", "bad_alloc", "create a primitive")


@contextmanager
def within_memory(widths: str) -> Iterator[None]:
    """`widths` names the settings that decide how many hypotheses are held."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and not any(x in str(error) for x in _SYMPTOMS):
            raise
        raise CarnetError(
            f"The search ran out of memory. Lower {widths} or search.max_length."
        ) from None
