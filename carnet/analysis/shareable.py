"""A run's settings and names, without the folders and accounts that would tell who trained it."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import Any

from carnet.analysis.differences import as_typed
from carnet.analysis.finished import FinishedRun
from carnet.settings.base import flatten
from carnet.settings.training import TrainSettings
from carnet.storage.swept import swept_settings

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


def run_title(run: FinishedRun) -> str:
    """Its folder's name, or for a sweep's numbered job, what the sweep varies."""
    name, settings = run.folder.resolve().name, shareable_settings(run.settings)
    swept = [
        f"{key}={HIDDEN if _PLACE.search(text) else settings.get(key, text)}"
        for key, text in swept_settings(run.run).items()
        if not key.startswith("logger.")
    ]
    return f"{', '.join(swept)} (job {name})" if swept and name.isdigit() else name


def picture_names(shown: Iterable[Path], every: Iterable[Path]) -> dict[Path, str]:
    """Each file's name, behind as few folders as tell it from `every` other of that name."""
    namesakes: dict[str, set[Path]] = defaultdict(set)
    for path in (shown := list(shown)):
        namesakes[path.name].add(path)
    for path in every:
        if path.name in namesakes:
            namesakes[path.name].add(path)
    depths = {}
    for name, paths in namesakes.items():
        distinct = (n for n in count(1) if len({each.parts[-n:] for each in paths}) == len(paths))
        depths[name] = next(distinct)
    return {path: "/".join(path.parts[-depths[path.name] :]) for path in shown}
