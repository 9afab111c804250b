"""Image captioning for research."""

from typing import TYPE_CHECKING

from carnet.errors import CarnetError

if TYPE_CHECKING:
    from carnet.inference.caption import Caption
    from carnet.inference.captioner import Captioner
    from carnet.metrics.scoring import score

__version__ = "0.1.0"
__all__ = ["Caption", "Captioner", "CarnetError", "score"]

_MODULES = {
    "Caption": "inference.caption",
    "Captioner": "inference.captioner",
    "score": "metrics.scoring",
}


def __getattr__(name: str) -> object:
    """Import on first use, so that scoring and `--help` do not wait for torch."""
    import importlib

    if name not in _MODULES:
        raise AttributeError(f"module 'carnet' has no attribute {name!r}")
    return getattr(importlib.import_module(f"carnet.{_MODULES[name]}"), name)
