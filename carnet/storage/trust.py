"""Stored settings can name any class, so loading one from outside carnet needs consent."""

from collections.abc import Sequence
from pathlib import Path

from carnet.errors import require


def require_no_foreign_code(foreign: Sequence[str], path: Path) -> None:
    require(
        not foreign,
        f"{path} would load {', '.join(foreign)}, which is not part of carnet and can run code. "
        "If you trust it, add trust=true.",
    )
