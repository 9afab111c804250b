"""Training, on Lightning. No other package imports it. `fit.py` is the place to start reading."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from carnet.training.module import CaptionModule

__all__ = ["CaptionModule"]


def __getattr__(name: str) -> object:
    """Import on first use: Lightning reads a process's rank when it is imported."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from carnet.training.module import CaptionModule

    return CaptionModule
