"""A run's settings, without the folders and accounts that would tell who trained it."""

import os
import re
from pathlib import Path
from typing import Any

from carnet.analysis.differences import as_typed
from carnet.settings.base import flatten
from carnet.settings.training import TrainSettings

HIDDEN = "(not shown)"
# Where an absolute path, an address, a home folder or a way upwards begins, alone or in other text.
_PLACE = re.compile(r"""(^|[\s=:,'"\[(])([/\\]|~)|\.\.[/\\]""")


def shareable_settings(settings: TrainSettings) -> dict[str, str]:
    """A path below the data's root is shown from there. No other is."""
    root = settings.data.source.get("root")

    def shown(value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(shown, value))}]"
        if not _PLACE.search(text := as_typed(value)):
            return text
        path = Path(os.path.normpath(text))
        is_below = root and path.parent.is_relative_to(str(root))
        return path.relative_to(str(root)).as_posix() if is_below else HIDDEN

    config = settings.plain() | {"logger": list(settings.logger)}  # their keys name accounts
    return {key: shown(value) for key, value in flatten(config)}
