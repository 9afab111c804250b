"""Image captioning for research."""

from typing import TYPE_CHECKING

from carnet.errors import CarnetError

if TYPE_CHECKING:
    from carnet.caption import Caption
    from carnet.captioner import Captioner
    from carnet.scoring import score

__version__ = "0.1.0"
__all__ = ["Caption", "Captioner", "CarnetError", "score"]

_MODULES = {"Caption": "caption", "Captioner": "captioner", "score": "scoring"}


def __getattr__(name: str) -> object:
    """Import on first use, so that scoring and `--help` do not wait for torch."""
    import importlib

    if name not in _MODULES:
        raise AttributeError(f"module 'carnet' has no attribute {name!r}")
    return getattr(importlib.import_module(f"carnet.{_MODULES[name]}"), name)
